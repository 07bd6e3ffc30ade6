"""Feed one job's Observer with its journal, its processes' activity and its exit."""

import os
import time
from string import Template

from tpudeck_agent.daemon.observer import Observer
from tpudeck_agent.gang.worker_decisions import JobState
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Assignment, Exit, Past
from tpudeck_agent.runner import shell, uncaught
from tpudeck_agent.system import files, processes
from tpudeck_agent.system.usage import Usage, UsageMeter


class JobMonitor:
    def __init__(self, layout: Layout, run: Assignment, job: files.Json) -> None:
        self._layout, self.job, self._training = layout, job, job["phase"] == "running"
        past = wire.decode(Past, job["past"])
        self._observer = Observer(run, job["attempt"], past, self._training, time.monotonic())
        self._reader: journal.Reader | None = None
        self._exit: Exit | None = None
        self._meter = UsageMeter()

    def poll(self, outcome: files.Json, busy: bool) -> JobState:
        job, observer, now = self.job, self._observer, time.monotonic()
        if self._reader is None and "after" in outcome:
            self._reader = journal.Reader(self._layout.journal(job["run_id"]), outcome["after"])
        records = self._reader.read() if self._reader and not self._exit else []
        observer.feed(records, now)
        behind, group = bool(records), outcome.get("pid")
        ended = "ended" in outcome or not busy
        if ended and not behind:  # an exit is judged with the last lines before it
            if self._exit is None:
                observer.read_redirected(self._redirected(outcome))
                self._exit = observer.exit(outcome, uncaught.read(self._layout.uncaught))
                observer.ended(now)
        elif outcome.get("behind"):
            observer.count_as_progress(now)
        elif not ended and observer.wants_measure(now, self._meter.looked_at):
            usage = self._meter.look(group, observer.characters, now) if group else Usage()
            if usage:
                observer.measure(usage, now)
        return JobState(
            serial=job["serial"],
            training=self._training,
            busy=busy or behind,
            pid=None if ended else group,
            began="pid" in outcome,
            notice=outcome.get("notice", False),
            progress=observer.progress(now, raised=not ended and self._has_raised(group)),
            exit=self._exit,
            unsettled=behind or (busy and ended),
        )

    def _redirected(self, outcome: files.Json) -> list[str]:
        if "since" not in outcome:  # it never began
            return []
        job, named = self.job, shell.redirections(self.job["command"])
        expanded = (os.path.expanduser(Template(n).safe_substitute(job["env"])) for n in named)
        paths = [os.path.join(job["cwd"], path) for path in expanded]
        return self._meter.last_output(paths, outcome["since"])

    def _has_raised(self, group: int | None) -> bool:
        """Whether a Python of the job lives on, after an exception that nothing caught."""
        raised = uncaught.read(self._layout.uncaught)
        alive = {each.pid for each in raised if processes.stat(each.pid)}
        return bool(group and alive and alive & processes.family(group).keys())
