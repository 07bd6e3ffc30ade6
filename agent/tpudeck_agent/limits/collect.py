"""Get a run's logs and requested files off this host, before the host is deleted."""

from __future__ import annotations

import glob
import http.client
import json
import os
import threading
import time
from typing import Any
from urllib.parse import quote

from tpudeck_agent.protocol import journal
from tpudeck_agent.protocol.layout import WORKDIR, Layout
from tpudeck_agent.protocol.wire import ENDED, Assignment, Depot, Guard
from tpudeck_agent.standalone import transfer
from tpudeck_agent.standalone.bucket import Bucket
from tpudeck_agent.system import api, files

# With no bucket, logs alone do not keep a slice waiting for a machine that is asleep.
KEEPER_COMES_WITHIN = 20.0
KEEPER_COPIES_WITHIN = 600.0
_POLL, _RETRY = 0.25, 15.0


class Salvage(threading.Thread):
    """In a thread, so that no upload can make the warden miss the budget's deadline."""

    def __init__(self, layout: Layout, run: Assignment, guard: Guard, job: int) -> None:
        super().__init__(daemon=True)
        self._layout, self._run, self._wanted = layout, run, guard.collect
        self.job, self.trouble = job, ""
        self.finished = self.abandoned = False
        self.missing = tuple(pattern for pattern in guard.collect if not _matches(pattern))
        self._uploaded: set[str] = set()
        self._began = time.monotonic()

    def run(self) -> None:
        while not (self.finished or self.abandoned):
            try:
                depot = self._run.depot
                self.finished = self._to_bucket(depot) if depot else self._keeper_has_it()
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.trouble = str(error)
                time.sleep(_RETRY)
            time.sleep(_POLL)

    def _keeper_has_it(self) -> bool:
        if not self.job and self.missing == self._wanted:
            return True  # nothing ran here, as on hosts that only keep a budget
        receipt = files.read(self._layout.receipt(self._run.run_id)) or {}
        came = receipt.get("job") == self.job
        patience = KEEPER_COPIES_WITHIN if came else KEEPER_COMES_WITHIN
        overdue = not self._wanted and time.monotonic() - self._began > patience
        return bool(came and receipt["done"]) or overdue

    def _to_bucket(self, depot: Depot) -> bool:
        run = self._run
        for path in (path for pattern in self._wanted for path in _matches(pattern)):
            for entry in transfer.entries(path, _name(path)):
                if "size" in entry and entry["path"] not in self._uploaded:
                    self._upload(depot, entry)
        sent = (files.read(self._layout.courier_notes) or {}).get(run.run_id, {})
        if sent.get(run.run_id, 0) < journal.last_number(self._layout.journal(run.run_id)):
            return False
        if run.worker:
            return True
        # How the run ended has to outlive the slice as well.
        time.sleep(2 * _POLL)
        posted = Bucket(depot.endpoint, depot.bucket, depot.prefix).get(f"status/{run.run_id}.json")
        order = json.loads(posted or b"{}").get("status", {}).get("order") or {}
        return order.get("phase") in ENDED and order["serial"] > self.job

    def _upload(self, depot: Depot, entry: dict[str, Any]) -> None:
        name = f"{depot.prefix}files/{self._run.run_id}/worker-{self._run.worker}/{entry['name']}"
        query = f"uploadType=media&name={quote(name.encode(errors='backslashreplace'), safe='')}"
        url = f"{depot.endpoint}/upload/storage/v1/b/{depot.bucket}/o?{query}"
        api.upload(url, transfer.contents(entry), entry["size"])
        self._uploaded.add(entry["path"])


def _workdir() -> str:
    return os.path.expanduser(f"~/{WORKDIR}")


def _matches(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)
    if os.path.exists(whole := os.path.join(_workdir(), path)):
        return [whole]
    return sorted(glob.glob(os.path.join(glob.escape(_workdir()), path)))


def _name(path: str) -> str:
    """Its whole path, so that no two files get one name."""
    inside = os.path.relpath(path, _workdir())
    outside = inside == "." or inside.split("/")[0] == ".."
    return os.path.abspath(path).lstrip("/") if outside else inside
