"""The real host behind a Worker: its disk, its runner, its trainer's output and its chips."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable
from string import Template
from typing import Any

from tpudeck_agent.daemon.checkpoint_child import Scout
from tpudeck_agent.daemon.jobs import Jobs
from tpudeck_agent.daemon.observer import Observer
from tpudeck_agent.gang.worker import Memory
from tpudeck_agent.gang.worker_decisions import JobState, Stop
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import ENVIRONMENT, TIMELINE, WORKDIR, Layout
from tpudeck_agent.protocol.wire import Assignment, Event, Exit, Newest, Order, Past
from tpudeck_agent.runner import scripts, shell, uncaught
from tpudeck_agent.system import chips, files, processes
from tpudeck_agent.system.usage import Usage, UsageMeter


class RealHost:
    def __init__(self, layout: Layout, bundle: str) -> None:
        self._layout, self._bundle = layout, bundle
        self._jobs = Jobs(layout)
        self._scout = Scout(layout, bundle)
        self._watched: tuple[str, Observer, journal.Reader | None] | None = None
        self._exit: Exit | None = None
        self._meter = UsageMeter()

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
            if self._exit is None:
                observer.read_redirected(self._redirected(job, outcome))
                self._exit = observer.exit(outcome, uncaught.read(self._layout.uncaught))
                observer.ended(now)
        elif outcome.get("behind"):
            observer.excuse(now)
        elif not ended and observer.wants_measure(now, self._meter.looked_at):
            group = outcome.get("pid")
            if usage := self._meter.look(group, observer.characters, now) if group else Usage():
                observer.measure(usage, now)
        return JobState(
            serial=job["serial"],
            training=job["phase"] == "running",
            busy=busy or behind,
            pid=None if ended else outcome.get("pid"),
            began="pid" in outcome,
            notice=outcome.get("notice", False),
            progress=observer.progress(
                now, raised=not ended and self._has_raised(outcome.get("pid"))
            ),
            exit=self._exit,
            unsettled=behind or (busy and ended),
        )

    def _read_output(self, run: Assignment, now: float) -> tuple[Observer, bool]:
        job, outcome = self._jobs.job, self._jobs.outcome
        if self._watched is None or self._watched[0] != job["id"]:
            past, training = wire.decode(Past, job["past"]), job["phase"] == "running"
            observer = Observer(run, job["attempt"], past, training, now)
            self._watched, self._exit, self._meter = (job["id"], observer, None), None, UsageMeter()
        _, observer, reader = self._watched
        if reader is None and "after" in outcome:
            reader = journal.Reader(self._layout.journal(run.run_id), outcome["after"])
            self._watched = job["id"], observer, reader
        if reader is None or self._exit:
            return observer, False
        observer.feed(records := reader.read(), now)
        return observer, bool(records)

    def _redirected(self, job: dict[str, Any], outcome: dict[str, Any]) -> list[str]:
        if "since" not in outcome:  # it never began
            return []
        named = shell.redirections(job["command"])
        expanded = (os.path.expanduser(Template(n).safe_substitute(job["env"])) for n in named)
        paths = [os.path.join(job["cwd"], path) for path in expanded]
        return self._meter.last_output(paths, outcome["since"])

    def _has_raised(self, group: int | None) -> bool:
        """Whether a Python of the job lives on, after an exception that nothing caught."""
        alive = {
            each.pid for each in uncaught.read(self._layout.uncaught) if processes.stat(each.pid)
        }
        return bool(group and alive and alive & processes.family(group).keys())


def _stamp(run: Assignment) -> list[object]:
    """What a setup made is void once the run's folder is gone, or the environment is another."""
    made = None
    with contextlib.suppress(OSError):
        made = os.stat(os.path.expanduser(f"~/{ENVIRONMENT}/pyvenv.cfg")).st_mtime_ns
    return [run.setup_key, made, os.path.isdir(os.path.expanduser(f"~/{WORKDIR}"))]
