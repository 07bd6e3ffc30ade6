"""Carry a run's journals and status to its bucket, and requests from it.

It is a child of the agent, which so holds no HTTP client and never waits on the network.
"""

from __future__ import annotations

import contextlib
import gzip
import http.client
import json
import signal
import sys
import time
from dataclasses import replace
from functools import partial

from tpudeck_agent.daemon.client import LocalClient
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import TIMELINE, Layout
from tpudeck_agent.protocol.wire import Assignment, Bulletin, Report, Status
from tpudeck_agent.standalone.bucket import Bucket
from tpudeck_agent.system import files

PERIOD = 10.0  # each upload is billed, so lines are gathered; an exit or a notice goes at once
_AT_LEAST_EVERY = 60.0
_BETWEEN_WRITES = 1.0  # one object takes about one write a second
_BATCHES_A_CHUNK = 16
_LAST_TRIES = 3


def main(layout: Layout) -> None:
    Courier(layout, wire.decode(Assignment, json.load(sys.stdin))).serve()


class Courier:
    def __init__(self, layout: Layout, run: Assignment) -> None:
        assert run.depot
        self._layout, self._run, self._orders = layout, run, run.depot.orders
        self._bucket = Bucket(run.depot.endpoint, run.depot.bucket, run.depot.prefix)
        self._agent = LocalClient()
        self._notes = layout.courier_notes
        self._sent = (files.read(self._notes) or {}).get(run.run_id, {})
        self._posted: tuple[float, object] = (float("-inf"), None)
        self._leaving = False

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_leaving", True))
        change = None
        while True:
            status = wire.decode(Status, self._agent.ask("status", since=change, wait=PERIOD))
            last, change = self._leaving or status.run_id != self._run.run_id, status.change
            delivered = any(self._deliver(status, last) for _ in range(_LAST_TRIES if last else 1))
            if last:
                return
            time.sleep(0 if self._leaving else _BETWEEN_WRITES if delivered else PERIOD / 2)
            change = change if delivered and not self._leaving else None

    def _deliver(self, status: Status, last: bool) -> bool:
        """One errand's failure does not cancel the others: a host may be allowed only to read."""
        run, delivered = self._run, True
        errands = [partial(self._upload, run.run_id, run.worker, status.disk, last)]
        if run.worker == 0:
            errands.append(partial(self._upload, run.run_id + TIMELINE, -1, status.disk, last))
        if run.worker == 0 and status.run_id == run.run_id:
            errands += [partial(self._post, status), partial(self._collect_orders)]
        elif status.run_id == run.run_id and status.report and status.report.gave_up is not None:
            errands.append(partial(self._post, status))  # in the lost leader's place
        for errand in errands:
            try:
                errand()
            except (OSError, ValueError, http.client.HTTPException) as error:
                print(f"the bucket: {error}", file=sys.stderr)
                delivered = False
        time.sleep(_BETWEEN_WRITES if last and not delivered else 0)
        return delivered

    def _upload(self, name: str, worker: int, disk: str, last: bool) -> None:
        """A chunk's name leads with the time, so that a reader can list only the newer ones."""
        reader = journal.Reader(self._layout.journal(name), self._sent.get(name, 0))
        more = True
        while more and (records := [r for _ in range(_BATCHES_A_CHUNK) for r in reader.read()]):
            chunk = f"{time.time():012.0f}.{disk}.{worker}.{records[-1][0]}"
            # Beside the bucket's own stamp, `sent` tells a reader how far off this clock is.
            content = wire.encode({"format": 1, "records": records, "sent": time.time()})
            self._bucket.put(f"logs/{self._run.run_id}/{chunk}", gzip.compress(content, 3))
            self._sent[name] = records[-1][0]
            with contextlib.suppress(
                OSError
            ):  # then a reader sees some lines twice, and drops them
                files.write(self._notes, {self._run.run_id: self._sent})
            more = last or records[-1][1] < time.time() - PERIOD

    def _post(self, status: Status) -> None:
        reports = tuple(wire.decode(Report, report) for report in self._agent.ask("roll"))
        news, (at, posted) = (status.change, [report.tick for report in reports]), self._posted
        if news != posted or time.monotonic() - at >= _AT_LEAST_EVERY:
            bulletin = Bulletin(time.time(), status, reports)
            self._bucket.put(f"status/{self._run.run_id}.json", wire.encode(bulletin))
            self._posted = time.monotonic(), news

    def _collect_orders(self) -> None:
        """Only whether to restart or stop. Another run is never started from here."""
        wished = json.loads(self._bucket.get(self._orders) or b"{}").get("run", {})
        if wished.get("run_id") == self._run.run_id:
            run = replace(self._run, epoch=wished["epoch"], stopped=wished["stopped"])
            self._agent.ask("assign", run=run)
