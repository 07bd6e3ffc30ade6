"""Before the agent starts, set its damaged state files aside and say what that costs."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import sys
import time
from typing import Any

from tpudeck_agent.gang.worker import Memory
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import TIMELINE, Layout
from tpudeck_agent.system import files

_JOB = {"id": str, "run_id": str, "serial": int, "attempt": int, "phase": str, "past": dict}
_DISK = re.compile(rb'"disk": "([0-9a-f]{16})"')


def mend(layout: Layout) -> None:
    paths = sorted(glob.glob(f"{glob.escape(layout.root)}/*.json"))  # the job before its outcome
    for path in paths:
        with contextlib.suppress(OSError):  # on a full disk, the agent must start all the same
            with open(path, "rb") as file:
                data = file.read()
            if not _is_sound(layout, path, data):
                os.replace(path, f"{path}.damaged")
                _say(layout, f"{path} was damaged, and is set aside. {_redo(layout, path, data)}")


def _is_sound(layout: Layout, path: str, data: bytes) -> bool:
    try:
        content = json.loads(data)
        if not isinstance(content, dict):
            return False
        if content.get("format") != files.FORMAT:  # another version's is not ours to judge
            return isinstance(content.get("format", 0), int)
        if path == layout.memory:
            wire.decode(Memory, content)
    except (ValueError, RecursionError):
        return False
    if path == layout.outcome:
        return isinstance(content.get("id"), str)
    return path != layout.job or _is_job(content)


def _is_job(content: dict[str, Any]) -> bool:
    return all(isinstance(content.get(key), kind) for key, kind in _JOB.items())


def _redo(layout: Layout, path: str, data: bytes) -> str:
    """Write again what must not be forgotten. Returns what is lost."""
    if path == layout.memory:
        if disk := _DISK.search(data):  # or the journals would be copied off a second time
            # Its reports must still supersede those of its earlier lives, however many they were.
            files.write(path, {"disk": disk[1].decode(), "life": int(time.time())})
        return "The host waits for a keeper to give it its run again"
    if path == layout.outcome and (job := _job(layout)):
        after = journal.last_number(layout.journal(job["run_id"]))
        files.write(path, {"id": job["id"], "after": after})  # a job never starts twice
        return "If the latest job has ended, its exit status is lost"
    return "What it held is worked out afresh"


def _job(layout: Layout) -> dict[str, Any]:
    job = files.read(layout.job) or {}
    return job if _is_job(job) else {}


def _say(layout: Layout, text: str) -> None:
    """The timeline is read from worker 0 alone, and the job's journal is its runner's to write."""
    print(text, file=sys.stderr)
    if job := _job(layout):
        now = time.time()
        event = wire.Event(f"{now:.6f}-damaged", "damaged", text, job["attempt"], now)
        timeline = journal.Writer(layout.journal(job["run_id"] + TIMELINE), 0)
        timeline.append("event", [wire.encode(event).decode()])
        timeline.close()
