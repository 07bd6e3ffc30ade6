"""The real host behind a Worker: its disk, its runner, its trainer's output and its chips."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterable

from tpudeck_agent.daemon.children import find_checkpoint
from tpudeck_agent.daemon.jobs import Jobs
from tpudeck_agent.daemon.monitor import JobMonitor
from tpudeck_agent.gang.worker import SavedState
from tpudeck_agent.gang.worker_decisions import JobState, Stop
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import ENVIRONMENT, TIMELINE, WORKDIR, Layout
from tpudeck_agent.protocol.wire import Assignment, Event, NewestCheckpoint, Order
from tpudeck_agent.runner import scripts
from tpudeck_agent.system import chips, files
from tpudeck_agent.system.wakeup import Wakeup


class RealHost:
    def __init__(self, layout: Layout, bundle: str) -> None:
        self._layout, self._bundle = layout, bundle
        self.jobs = Jobs(layout)
        self._wakeup = Wakeup(layout.agent_wakeup)
        self._search: tuple[tuple[str, int], asyncio.Task[NewestCheckpoint]] | None = None
        self._monitor: JobMonitor | None = None

    def load_state(self) -> SavedState:
        return wire.decode(SavedState, files.read(self._layout.memory))

    def save_state(self, memory: SavedState) -> None:
        files.write(self._layout.memory, json.loads(wire.encode(memory)))

    def record(self, run: Assignment, events: Iterable[Event]) -> None:
        record_events(self._layout, run.run_id, events)

    def start(self, run: Assignment, order: Order) -> None:
        if order.phase == "setup":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._layout.set_up)
        self.jobs.start(scripts.job_for(run, order, self._layout, self._bundle))
        files.reserve_space(self._layout.root)

    def stop(self, stop: Stop) -> None:
        self.jobs.stop(stop)

    def holder(self) -> str:
        return chips.holder()

    def newest(self, run: Assignment, serial: int) -> NewestCheckpoint | None:
        """Search once for each order, and return None until the answer has come."""
        if self._search is None or self._search[0] != (run.run_id, serial):
            task = asyncio.create_task(find_checkpoint(self._layout, run))
            task.add_done_callback(lambda _: self._wakeup.wake())
            self._search = (run.run_id, serial), task
        return self._search[1].result() if self._search[1].done() else None

    def is_set_up(self, run: Assignment) -> bool:
        last = files.read(self._layout.set_up).get("for")
        return not run.setup or bool(run.setup_key and last == _stamp(run))

    def mark_set_up(self, run: Assignment) -> None:
        files.write(self._layout.set_up, {"for": _stamp(run)})

    def poll(self, run: Assignment) -> JobState:
        busy, job, outcome = self.jobs.poll(), self.jobs.job, self.jobs.outcome
        if job.get("run_id") != run.run_id:
            return JobState(busy=busy, notice=outcome.get("notice", False))
        if self._monitor is None or self._monitor.job["id"] != job["id"]:
            self._monitor = JobMonitor(self._layout, run, job)
        return self._monitor.poll(outcome, busy)


def record_events(layout: Layout, run_id: str, events: Iterable[Event]) -> None:
    timeline = journal.Writer(layout.journal(run_id + TIMELINE), 0)
    timeline.append("event", [wire.encode(event).decode() for event in events])
    timeline.finish(lambda: files.release_space(layout.memory))


def _stamp(run: Assignment) -> list[object]:
    """Identify a setup's result, which is void once the run's folder or environment changes."""
    made = None
    with contextlib.suppress(OSError):
        made = os.stat(os.path.expanduser(f"~/{ENVIRONMENT}/pyvenv.cfg")).st_mtime_ns
    return [run.setup_key, made, os.path.isdir(os.path.expanduser(f"~/{WORKDIR}"))]
