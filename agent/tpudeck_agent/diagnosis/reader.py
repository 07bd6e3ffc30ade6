"""Read one worker's lines as they arrive, and say how its attempt ended."""

import math
import re
from dataclasses import replace

from tpudeck_agent.diagnosis import rules
from tpudeck_agent.diagnosis.cause import Ending, choose, interruption, revised
from tpudeck_agent.diagnosis.incident import Incident
from tpudeck_agent.diagnosis.incident_log import IncidentLog
from tpudeck_agent.diagnosis.text import FATAL_LINE, after_bar, clip, one_line, plain
from tpudeck_agent.diagnosis.tracebacks import HEADER
from tpudeck_agent.diagnosis.verdict import WorkerResult
from tpudeck_agent.steps import Reading

_MAX_REDRAWS = 4
_LINES_AFTER_CRASH = 10  # lines that a shell or a logger may print after a crash
# How bash reports that a signal has ended one of its commands.
_DIED = re.compile(r": line \d+: +\d+ (Segmentation fault|Abort|Bus error|Illegal instr|Killed)")


class FailureReader:
    def __init__(self) -> None:
        self._log = IncidentLog()
        self._step: int | None = None
        self._loss: float | None = None
        self._total: int | None = None
        self._first: int | None = None
        self._stride = 1
        self._saved: int | None = None
        self._resumed: int | None = None
        self._died: tuple[str, int] | None = None  # how and where in the log, since the last step

    def feed(self, line: str, at: float | None = None, reading: Reading | None = None) -> None:
        """Take in a line, with the host's time if known, and what a StepReader made of it."""
        drawings = line.rsplit("\r", _MAX_REDRAWS)[-_MAX_REDRAWS:] if "\r" in line else [line]
        if reading:
            self._progress(reading, line)
        for drawing in drawings:
            if not (text := plain(drawing)):
                continue
            if tail := after_bar(text):
                self._log.read(tail, at)
            elif not reading or reading.step is None or _is_more_than_a_step(text):
                self._log.read(text, at)
            elif text.endswith("Killed"):
                self._log.read("Killed", at)
            else:
                self._log.last_line = text
        if ": line " in line and (died := _DIED.search(line)):
            self._died = died[1], self._log.position

    def forget_notice(self) -> None:
        """Take what the log said of a SIGTERM to be about another process."""
        self._log.notice = None

    @property
    def fatal(self) -> bool:
        """Whether its log ends in something after which a trainer does not go on."""
        log = self._log
        return any(
            incident.level == "fatal"
            and not incident.steps_since
            and log.position - incident.position <= _LINES_AFTER_CRASH
            for incident in log.incidents
        )

    def result(
        self,
        code: int | None = None,
        *,
        exited: bool = False,
        stopped: bool = False,
        oom_killed: bool | None = False,
        raised: bool = False,
        by_epoch: bool = False,
    ) -> WorkerResult:
        """Return how its attempt has gone so far.

        `code` is the exit status, negative or 128+N for a signal. `stopped` says that tpudeck
        signalled it, and `oom_killed` that the kernel's OOM counter rose (None if unknown).
        `raised` says that an exception is known to have ended the trainer, whatever the status.
        `by_epoch` says that its steps may count one epoch, so that their total is not the end.
        """
        ending = Ending(code, exited or code is not None, stopped, oom_killed)
        cause = choose(self._log, ending)
        finished = bool(self._log.finished) or (self._is_at_the_end() and not by_epoch)
        result = WorkerResult(
            succeeded=not raised and self._succeeded(ending),
            finished=finished,
            code=code,
            exited=ending.exited,
            stopped=stopped,
            step=self._step,
            saved=self._saved,
            resumed=self._resumed,
            last_line=clip(self._log.finished or self._log.last_line),
            serving=self._log.serving and self._step is None,
        )
        if not cause or (result.succeeded and cause.rule.kind != "nan"):
            return result
        rule, summary, incident = cause
        # A rule that is not the incident's own has been weakened.
        suspected = incident is not None and incident.suspected and rule is incident.rule
        if incident:
            stepped, saved = self._log.under_way, self._saved is not None
            title, rule = rule.title, revised(rule, incident.detail, stepped=stepped, saved=saved)
            summary = rule.title + summary.removeprefix(title) if rule.title != title else summary
        last_line = (result.last_line,) if result.last_line else ()
        return replace(
            result,
            standing=rule.strength,
            kind=rule.kind,
            summary=one_line(summary),
            evidence=tuple(incident.evidence) if incident else last_line,
            action=rule.action,
            advice=rule.advice,
            at=incident.at if incident else None,
            logged_at=incident.logged_at if incident else None,
            suspected=suspected or rule is rules.ACCESS_LOST,
            under_way=self._log.under_way,
            accused=self._log.blamed_host,
        )

    def _progress(self, reading: Reading, line: str) -> None:
        step, loss, log = reading.step, reading.loss, self._log
        # A bar is drawn once more as the process dies: the same numbers again are not progress.
        new_loss = loss is not None and math.isfinite(loss) and loss != self._loss
        if step is not None and (step != self._step or new_loss):
            went_back = step <= 1 < min(self._step or 0, self._saved or 0)
            if went_back and not reading.per_epoch:
                log.started_over = Incident(rules.STARTED_OVER, plain(line), "error", log.position)
            self._stride = max(step - (step if self._step is None else self._step), 1)
            self._first, self._step = step if self._first is None else self._first, step
            self._died = None
            log.step()
        if step is not None:
            self._total = None if reading.rounded else reading.total
        if loss is not None:
            self._loss = loss
            if math.isfinite(loss):
                log.diverged = None
            elif not log.diverged:
                log.diverged = Incident(rules.NOT_FINITE, plain(line), "error", log.position)
        if reading.saved is not None:
            self._saved = reading.saved
        if reading.resumed is not None:
            self._resumed = reading.resumed

    def _is_at_the_end(self) -> bool:
        """Whether no further step is due in the log, given how often it prints and from where."""
        if self._total is None or self._step is None:
            return False
        return self._step + self._stride + (self._first == 0) > self._total

    def _has_died(self, ending: Ending) -> bool:
        """Whether the log ends in bash's word that a signal ended the trainer."""
        if not self._died or self._log.position - self._died[1] > _LINES_AFTER_CRASH:
            return False
        # A script also ends its helpers with SIGKILL, once the trainer has finished.
        unfinished = self._total is not None and not self._is_at_the_end()
        return self._died[0] != "Killed" or unfinished or bool(ending.oom_killed)

    def _succeeded(self, ending: Ending) -> bool:
        """Whether it succeeded. The log can overrule a status of 0, or replace an unknown one."""
        log = self._log
        if not ending.exited or ending.code:
            return False
        notice = interruption(log, ending)
        cut_short = bool(notice or ending.stopped)
        # The last step is not the end: its checkpoint may still have been on its way.
        saved_the_end = self._saved is not None and self._saved >= (self._total or 0)
        finished = bool(log.finished) or (
            self._is_at_the_end() and (saved_the_end or not cut_short)
        )
        if log.gave_up is not None and not (finished and cut_short):
            return False
        if ending.code is None:
            return finished and not self.fatal
        if self._has_died(ending) and not (log.finished or (self._total and saved_the_end)):
            return False
        interrupted = ending.stopped or (notice is not None and self._step is not None)
        # A script, or a later command after a semicolon, hides the trainer's own status.
        return finished or not (interrupted or (self.fatal and self._total is not None))


def _is_more_than_a_step(text: str) -> bool:
    if HEADER in text or "Error" in text or "digest" in text:
        return True
    return "F" in text and FATAL_LINE.search(text) is not None
