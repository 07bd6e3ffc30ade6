"""One thing that went wrong: an error line, or a chain of exceptions with their messages."""

from __future__ import annotations

import re

from tpudeck_agent.diagnosis import rules
from tpudeck_agent.diagnosis.exceptions import MISTAKES, WRONG_TYPES, classify
from tpudeck_agent.diagnosis.matching import Hit
from tpudeck_agent.diagnosis.text import Level, clip, message_of
from tpudeck_agent.diagnosis.tracebacks import Raised

_MAX_EVIDENCE = 4
# Programs catch these as a matter of course, so what follows them is the real error.
_ROUTINE = ("KeyError", "AttributeError", "StopIteration", "Empty", "ImportError", "IndexError")
_WRAPPERS = (
    "UnfilteredStackTrace",
    "SimplifiedTraceback",
    "JaxStackTraceBeforeTransformation",
    "ProcessRaisedException",
)
_UNSPECIFIC = (
    rules.EXCEPTION,
    rules.BAD_INPUT,
    rules.DATA_ENDED,
    rules.RUNTIME_ERROR,
    rules.UNEXPLAINED,
    rules.CHILD_DIED,
    rules.CRASHED,
    rules.CONNECTION_LOST,
    rules.GAVE_UP,
)
_SIZE = r"(\d[\d.]{0,20} ?(?:[KMGT]i?B?|B|bytes))"
_SIZES = (
    rf"Used {_SIZE} of {_SIZE}",
    rf"(?:allocate|reserve) {_SIZE}.{{0,200}}?(?:There are|of which|;) {_SIZE} (?:is )?free",
    rf"with size {_SIZE} and limit {_SIZE}",
)


class Incident:
    def __init__(self, rule: rules.Rule, line: str, level: Level, position: int) -> None:
        self.rule = rule
        self.level = level
        self.position = position  # the number of its latest line
        self.detail = message_of(line)[:900]
        self.evidence = [clip(line)]
        self.exception = ""
        self.suspected = rule is rules.DATA_ENDED  # see WorkerResult.suspected
        self.at: float | None = None
        self.logged_at: float | None = None
        self.steps_since = 0

    @classmethod
    def of_exception(cls, raised: Raised, line: str, position: int) -> Incident:
        rule, suspected = classify(raised)
        incident = cls(rule, line, raised.level, position)
        incident.exception, incident.suspected = raised.name, suspected
        incident.detail = (raised.name + raised.text.partition(raised.name)[2])[:900]
        if raised.frame:
            incident.evidence.insert(0, clip(raised.frame))
        return incident

    @property
    def unspecific(self) -> bool:
        return self.rule in _UNSPECIFIC

    @property
    def summary(self) -> str:
        detail = self.detail
        if self.rule.kind == "oom_device":
            for pattern in _SIZES:
                if sizes := re.search(pattern, detail):
                    return f"{self.rule.title}: it needed {sizes[1]} and had {sizes[2]}"
        if self.rule.kind == "device_busy" and (pid := re.search(r"pid:? (\d{1,9})", detail)):
            return f"Process {pid[1]} holds the TPU"
        return f"{self.rule.title}: {detail}" if self.rule.title else detail

    def add_message(self, line: str, hit: Hit | None) -> None:
        """Take in a further line of its message, which may be the one that says what happened."""
        if hit and hit.rule is rules.BAD_SETTING:
            return
        if hit and hit.rule.strength not in ("killed", "exited", "hint"):
            # The peers' complaints follow a mistake in the program without being part of it.
            mistaken = self.exception.endswith((*MISTAKES, *WRONG_TYPES))
            aftermath = mistaken and hit.rule.strength != "cause"
            if hit.rank < rules.RANKED.index(self.rule) and not aftermath:
                self.rule, self.detail = hit.rule, line.strip()[:900]
                self.suspected &= hit.rule.kind == "user_error"
                self._quote(clip(line))
        elif self.detail.endswith(":") and line.strip():
            self.detail = f"{self.detail} {line.strip()}"[:900]
            self._quote(clip(line))

    def chain(self, later: Incident, *, while_handling: bool) -> None:
        """Take in `later`, which was raised because of this one, or while it was handled."""
        if self._yields_to(later, while_handling=while_handling):
            self._adopt(later)
        if later.level == "fatal" and self.level != "warning":
            self.level = "fatal"
        self.position = later.position
        self._quote(later.evidence[-1])

    def unwrap(self, child: Incident) -> None:
        """Take in what a loader or a spawned process raised, and this one only passed on."""
        if self.rule.kind in ("user_error", "unknown") or not child.unspecific:
            self._adopt(child)
        self.position = child.position
        for line in child.evidence:
            self._quote(line)

    def _adopt(self, other: Incident) -> None:
        self.rule, self.detail = other.rule, other.detail
        self.exception, self.suspected = other.exception, other.suspected

    def _yields_to(self, later: Incident, *, while_handling: bool) -> bool:
        if later.rule.strength == "exited":
            return False
        plain = self.rule.kind == "user_error" and self.rule is not rules.DIVERGED
        routine = while_handling and self.exception in (*_ROUTINE, "ModuleNotFoundError")
        if (self.unspecific and self.exception in _WRAPPERS) or (plain and routine):
            return later.rule.strength != "echo" or not plain
        if later.unspecific or not (plain or self.unspecific):
            return False
        # Saves and barriers in a `finally` fail because of the first exception.
        cleaning_up = later.rule.kind in ("peer_lost", "checkpoint", "user_error")
        return not (plain and while_handling and cleaning_up)

    def _quote(self, line: str) -> None:
        if line not in self.evidence:
            self.evidence = [*self.evidence[: _MAX_EVIDENCE - 1], line]
