"""Find the checkpoint to resume from. A child of the leader does it, as it may take long."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from string import Template
from urllib.parse import quote, urlencode

from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import WORKDIR
from tpudeck_agent.protocol.wire import Assignment, Newest
from tpudeck_agent.runner import scripts
from tpudeck_agent.system import api
from tpudeck_agent.tasks import checkpoints

_PAUSES = (1, 2, 4, 8, 15, 30, 60, 0)
_PATIENCE = 600  # a mount can hang for ever


def main() -> None:
    signal.alarm(_PATIENCE)
    print(wire.encode(newest(wire.decode(Assignment, json.load(sys.stdin)))).decode())


def newest(run: Assignment) -> Newest:
    assert run.resume
    written = run.resume.folder
    try:  # a folder under an unexpanded name would be missing, and the run would start from zero
        folder = Template(written).substitute({**os.environ, **run.env, **scripts.identity(run)})
    except KeyError as error:
        return Newest(trouble=f"{written} uses ${error.args[0]}, which has no value before a start")
    except ValueError:
        return Newest(trouble=f"{written} has a $ that is neither $NAME nor ${{NAME}}")
    for pause in _PAUSES:
        try:
            if folder.startswith("gs://"):
                return Newest(_in_bucket(run.resume.endpoint, folder))
            return Newest(_on_disk(folder))
        except OSError as error:
            trouble = f"{folder} could not be listed: {error}"
            if not isinstance(error, api.ApiError) or error.lasting:
                break
            time.sleep(pause)
    return Newest(trouble=trouble)


def _on_disk(folder: str) -> int | None:
    path = os.path.join(os.path.expanduser(f"~/{WORKDIR}"), os.path.expanduser(folder))
    try:
        names = [entry.name + "/" if entry.is_dir() else entry.name for entry in os.scandir(path)]
    except FileNotFoundError:
        return None
    found = checkpoints.proofs(names, in_bucket=False)
    return next((step for step, proof in found if _is_whole(os.path.join(path, proof))), None)


def _is_whole(path: str) -> bool:
    """On a disk, a file can be cut short."""
    try:
        if path.endswith(".json"):
            with open(path, "rb") as file:
                json.load(file)
        return os.path.isdir(path) or os.path.getsize(path) > 0
    except (FileNotFoundError, ValueError):
        return False


def _in_bucket(endpoint: str, url: str) -> int | None:
    """A checkpoint has thousands of objects, so only the steps are listed, and a marker or two."""
    bucket, _, inside = url.removeprefix("gs://").partition("/")
    prefix = f"{inside.strip('/')}/".lstrip("/")
    objects = f"{endpoint}/storage/v1/b/{quote(bucket, safe='')}/o"
    query, names = {"prefix": prefix, "delimiter": "/"}, []
    while True:
        page = api.call("GET", f"{objects}?{urlencode(query)}")
        names += [*page.get("prefixes", ()), *(item["name"] for item in page.get("items", ()))]
        if not page.get("nextPageToken"):
            break
        query["pageToken"] = page["nextPageToken"]
    for step, proof in checkpoints.proofs((n.removeprefix(prefix) for n in names), in_bucket=True):
        try:
            api.call("GET", f"{objects}/{quote(prefix + proof, safe='')}")
        except api.ApiError as error:
            if error.status != 404:
                raise
        else:
            return step
    return None
