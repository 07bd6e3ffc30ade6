"""The real host behind a Worker: its disk, its runner, its trainer's output and its chips."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable

from tpudeck_agent import chips, files, journal, processes, scripts, wire
from tpudeck_agent.duty import JobState, Stop
from tpudeck_agent.jobs import Jobs
from tpudeck_agent.layout import ENVIRONMENT, TIMELINE, WORKDIR, Layout
from tpudeck_agent.observer import QUIET_SECONDS, Observer
from tpudeck_agent.scout import Scout
from tpudeck_agent.wire import Assignment, Event, Exit, Newest, Order, Past
from tpudeck_agent.worker import Memory

_IDLE_CORES = 0.05


class RealHost:
    def __init__(self, layout: Layout, bundle: str) -> None:
        self._layout, self._bundle = layout, bundle
        self._jobs = Jobs(layout)
        self._scout = Scout(layout, bundle)
        self._watched: tuple[str, Observer, journal.Reader | None] | None = None
        self._exit: Exit | None = None
        self._cpu = (0.0, 0.0, False)  # when it was sampled, the seconds used, and whether idle

    def recall(self) -> Memory:
        return wire.decode(Memory, files.read(self._layout.memory) or {})

    def remember(self, memory: Memory) -> None:
        files.write(self._layout.memory, json.loads(wire.encode(memory)))

    def record(self, run: Assignment, events: Iterable[Event]) -> None:
        timeline = journal.Writer(self._layout.journal(run.run_id + TIMELINE), 0)
        timeline.append("event", [wire.encode(event).decode() for event in events])
        timeline.finish(lambda: files.drop_ballast(self._layout.memory))

    def start(self, run: Assignment, order: Order) -> None:
        if order.phase == "setup":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._layout.set_up)
        self._jobs.start(scripts.job_for(run, order, self._layout, self._bundle))
        files.lay_ballast(self._layout.root)

    def stop(self, stop: Stop) -> None:
        self._jobs.stop(stop)

    def dismiss_runner(self) -> None:
        self._jobs.dismiss()

    def holder(self) -> str:
        return chips.holder()

    def newest(self, run: Assignment, serial: int) -> Newest | None:
        return self._scout.newest(run, serial)

    def is_set_up(self, run: Assignment) -> bool:
        last = (files.read(self._layout.set_up) or {}).get("for")
        return not run.setup or bool(run.setup_key and last == _stamp(run))

    def note_set_up(self, run: Assignment) -> None:
        files.write(self._layout.set_up, {"for": _stamp(run)})

    def look(self, run: Assignment) -> JobState:
        busy, job, now = self._jobs.look(), self._jobs.job, time.monotonic()
        outcome = self._jobs.outcome
        if job.get("run_id") != run.run_id:
            return JobState(busy=busy, notice=outcome.get("notice", False))
        observer, behind = self._read_output(run, now)
        ended = "ended" in outcome or not busy
        if ended and not behind:  # an exit is judged with the last lines before it
            self._exit = self._exit or observer.exit(outcome)
        elif outcome.get("behind"):
            observer.excuse(now)
        idle = observer.suspect and not ended and self._is_idle(outcome.get("pid"), now)
        return JobState(
            serial=job["serial"],
            training=job["phase"] == "running",
            busy=busy or behind,
            pid=None if ended else outcome.get("pid"),
            began="pid" in outcome,
            notice=outcome.get("notice", False),
            progress=observer.progress(now, idle),
            exit=self._exit,
            unsettled=behind or (busy and ended),
        )

    def _read_output(self, run: Assignment, now: float) -> tuple[Observer, bool]:
        job, outcome = self._jobs.job, self._jobs.outcome
        if self._watched is None or self._watched[0] != job["id"]:
            observer = Observer(run, job["attempt"], Past(**job["past"]), job["phase"] == "running")
            self._watched, self._exit = (job["id"], observer, None), None
        _, observer, reader = self._watched
        if reader is None and "after" in outcome:
            reader = journal.Reader(self._layout.journal(run.run_id), outcome["after"])
            self._watched = job["id"], observer, reader
        if reader is None or self._exit:
            return observer, False
        observer.feed(records := reader.read(), now)
        return observer, bool(records)

    def _is_idle(self, group: int | None, now: float) -> bool:
        at, before, idle = self._cpu
        if group and now - at >= QUIET_SECONDS / 2:
            used = processes.cpu_seconds(group)
            fresh = now - at < QUIET_SECONDS
            idle = fresh and abs(used - before) / (now - at) < _IDLE_CORES
            self._cpu = now, used, idle
        return idle


def _stamp(run: Assignment) -> list[object]:
    """What a setup made is void once the run's folder is gone, or the environment is another."""
    made = None
    with contextlib.suppress(OSError):
        made = os.stat(os.path.expanduser(f"~/{ENVIRONMENT}/pyvenv.cfg")).st_mtime_ns
    return [run.setup_key, made, os.path.isdir(os.path.expanduser(f"~/{WORKDIR}"))]
