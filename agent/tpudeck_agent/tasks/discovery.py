"""Find a new host's number and its peers, with nobody there to tell it."""

import re
import socket
import sys
import time
import urllib.error

from tpudeck_agent.cloud.bucket import RunBucket
from tpudeck_agent.protocol.wire import DISCOVERY_KEY, Assignment
from tpudeck_agent.standalone.bucket import metadata

_TIMEOUT = 1800.0


def place(bucket: RunBucket, run: Assignment) -> tuple[int, tuple[str, ...]]:
    if creation := _attribute(DISCOVERY_KEY):
        name, _, hosts = creation.partition(":")
        return _through_the_bucket(bucket, run, f"musters/{name}/", int(hosts))
    if run.slices > 1:
        sys.exit("tpudeck did not create these slices, so the run must come over SSH")
    # Entries are name:id:address on older images, and bare host names on newer ones.
    listed = metadata("attributes/worker-network-endpoints").split(",")
    peers = tuple(socket.gethostbyname(entry.strip().rpartition(":")[2]) for entry in listed)
    return int(metadata("attributes/agent-worker-number")), peers


def _through_the_bucket(
    bucket: RunBucket, run: Assignment, folder: str, hosts: int
) -> tuple[int, tuple[str, ...]]:
    """Leave an empty object named for our rank and address, and wait for every host's."""
    address = metadata("network-interfaces/0/ip")
    if hosts == 1:
        return 0, (address,)
    bucket.put(f"{folder}{_rank(run)} {address}", b"")
    pause, deadline = 0.2, time.monotonic() + _TIMEOUT
    while len(names := sorted(bucket.names(folder))) < hosts:
        if time.monotonic() > deadline:
            sys.exit(f"only {len(names)} of {hosts} hosts have come")
        time.sleep(pause := min(pause * 1.5, 10))
    if len(names) > hosts:
        sys.exit("a host has been replaced since the slice was created, so it must be recreated")
    peers = tuple(name.rpartition(" ")[2] for name in names)
    return peers.index(address), peers


def _rank(run: Assignment) -> str:
    """Return a key that sorts as the library orders workers: by node and number, or by name."""
    if run.slices == 1:
        return metadata("name")
    node = re.search(r"^NODE_ID: '.*-(\d+)'", metadata("attributes/tpu-env"), re.M)
    if node is None:
        sys.exit("the metadata server does not say which slice this host is in")
    return f"{int(node[1]):03}.{int(metadata('attributes/agent-worker-number')):05}"


def _attribute(key: str) -> str | None:
    try:
        return metadata(f"attributes/{key}")
    except urllib.error.HTTPError as error:
        if error.code == 404:
            return None
        raise
