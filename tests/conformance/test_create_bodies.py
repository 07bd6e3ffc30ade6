"""Asked for the same slice, tpudeck sends what gcloud sends, but for the differences named here."""

import json
from unittest.mock import ANY

from tests.support.lab import ZONE

TWIN = "twin-project"  # gcloud creates there, so that both can use one name
NODE = "tpus tpu-vm create box --version=tpu-ubuntu2204-base"
QUEUED = (
    "tpus queued-resources create box --runtime-version=tpu-ubuntu2204-base "
    "--valid-until-duration=24h"
)
DISK = f"projects/emulated-project/zones/{ZONE}/disks/corpus"
PRIVATE = "--internal-ips --network=default --subnetwork=default --service-account=a@b.example"

# Each is a field, with tpudeck's value and gcloud's.
ALWAYS = {
    # They say whose slice it is, which run store may recover it, and which incarnation it is.
    "labels.tpudeck-owner": (ANY, None),
    "labels.tpudeck-store": (ANY, None),
    "labels.tpudeck-slice": (ANY, None),
    # gcloud adds its key at the first ssh, by an update that has to be waited for.
    "metadata.ssh-keys": (ANY, None),
    # No scope is documented to mean all of them. Secrets and buckets should not rest on that.
    "serviceAccount.scope.0": ("https://www.googleapis.com/auth/cloud-platform", None),
}
# The API takes no network to mean the default one.
NO_NETWORK = {"networkConfig.network": (None, "default")}

# tpudeck's flags, gcloud's command, and what differs besides.
CASES = [
    ("", f"{NODE} --spot", NO_NETWORK),
    (
        f"--on-demand {PRIVATE} --data-disk={DISK}",
        f"{NODE} {PRIVATE} --data-disk=source={DISK},mode=read-write",
        {"dataDisks.0.mode": (1, "READ_WRITE")},  # Google's Python client sends enums by number
    ),
    ("--queued", f"{QUEUED} --node-id=box --spot", NO_NETWORK),
    ("--queued --on-demand", f"{QUEUED} --node-id=box", NO_NETWORK),
    ("--queued --reserved", f"{QUEUED} --node-id=box --reserved", NO_NETWORK),
]


def fields(value, path=""):
    """A body's fields by path, as the service reads them: a default is the same as nothing."""
    if path.endswith("spot") and value == {}:  # a message whose presence is its meaning
        return {path: "present"}
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path.removeprefix("tpu.nodeSpec.0.").removeprefix("node."): value} if value else {}
    found = {}
    for name, each in value.items():
        found |= fields(each, f"{path}.{name}".lstrip("."))
    return found


def last_create(lab):
    calls = lab.requests("POST") + lab.requests("POST", of="queuedResources")
    body = json.dumps(max(calls, key=lambda call: call["time"])["request"])
    return fields(json.loads(body.replace(TWIN, "emulated-project")))


def test_tpudeck_asks_as_gcloud_does(gcloud, lab):
    lab.emulator.add_project(TWIN)
    found, expected = {}, {}
    for index, (flags, command, besides) in enumerate(CASES):
        lab.up(name := f"box{index}", "v4-8", *flags.split())
        ours = last_create(lab)
        command = command.replace("box", name)
        gcloud(f"{command} --accelerator-type=v4-8 --zone={ZONE} --project={TWIN} --async")
        theirs = last_create(lab)
        pairs = {field: (ours.get(field), theirs.get(field)) for field in ours | theirs}
        found[flags] = {field: pair for field, pair in pairs.items() if pair[0] != pair[1]}
        expected[flags] = ALWAYS | besides
    assert found == expected
