"""Find the checkpoint to resume from. A child of the leader does it, as it may take long."""

import json
import os
import signal
import sys
import time
from string import Template
from urllib.parse import quote

from tpudeck_agent.cloud import api
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import WORKDIR, Layout
from tpudeck_agent.protocol.wire import Assignment, NewestCheckpoint
from tpudeck_agent.runner import scripts
from tpudeck_agent.tasks import checkpoints

_PAUSES = (1, 2, 4, 8, 15, 30, 60, 0)
_TIMEOUT = 600  # a mount can hang for ever


def main(_: Layout) -> None:
    signal.alarm(_TIMEOUT)
    print(wire.encode(newest(wire.loads(Assignment, sys.stdin.read()))).decode())


def newest(run: Assignment) -> NewestCheckpoint:
    assert run.resume
    written = run.resume.folder
    try:  # a folder under an unexpanded name would be missing, and the run would start from zero
        folder = Template(written).substitute({**os.environ, **run.env, **scripts.identity(run)})
    except KeyError as error:
        return NewestCheckpoint(
            trouble=f"{written} uses ${error.args[0]}, which has no value before a start"
        )
    except ValueError:
        return NewestCheckpoint(trouble=f"{written} has a $ that is neither $NAME nor ${{NAME}}")
    for pause in _PAUSES:
        try:
            if folder.startswith("gs://"):
                return NewestCheckpoint(_in_bucket(run.resume.endpoint, folder))
            return NewestCheckpoint(_on_disk(folder))
        except OSError as error:
            trouble = f"{folder} could not be listed: {error}"
            if not isinstance(error, api.ApiError) or error.lasting:
                break
            time.sleep(pause)
    return NewestCheckpoint(trouble=trouble)


def _on_disk(folder: str) -> int | None:
    path = os.path.join(os.path.expanduser(f"~/{WORKDIR}"), os.path.expanduser(folder))
    try:
        names = [entry.name + "/" if entry.is_dir() else entry.name for entry in os.scandir(path)]
    except FileNotFoundError:
        return None
    found = checkpoints.proofs(names, in_bucket=False)
    return next((step for step, proof in found if _is_whole(os.path.join(path, proof))), None)


def _is_whole(path: str) -> bool:
    """Whether a marker exists and is complete. On a disk, a file can be cut short."""
    try:
        if path.endswith(".json"):
            with open(path, "rb") as file:
                json.load(file)
        return os.path.isdir(path) or os.path.getsize(path) > 0
    except (FileNotFoundError, ValueError):
        return False


def _in_bucket(endpoint: str, url: str) -> int | None:
    """Find the newest step, listing only the top level: a checkpoint has thousands of objects."""
    bucket, _, inside = url.removeprefix("gs://").partition("/")
    prefix = f"{inside.strip('/')}/".lstrip("/")
    objects = f"{endpoint}/storage/v1/b/{quote(bucket, safe='')}/o"
    names: list[str] = []
    for page in api.pages("GET", objects, prefix=prefix, delimiter="/"):
        names += [*page.get("prefixes", ()), *(item["name"] for item in page.get("items", ()))]
    for step, proof in checkpoints.proofs((n.removeprefix(prefix) for n in names), in_bucket=True):
        try:
            api.call("GET", f"{objects}/{quote(prefix + proof, safe='')}")
        except api.ApiError as error:
            if error.status != 404:
                raise
        else:
            return step
    return None
