"""One thing that went wrong: an error line, or a chain of exceptions with their messages."""

from __future__ import annotations

import re
from typing import Literal

from . import program_signs as program
from . import symptom_signs as symptom
from .catalogue import SIGNS
from .exceptions import MISTAKES, WRONG_TYPES, judge
from .signs import Hit, Sign
from .text import clip, message_of
from .tracebacks import Raised

Force = Literal[
    "fatal",  # nothing carries on after it
    "error",
    "warning",  # also an exception that was handled
]

_MAX_EVIDENCE = 4
_RANKS = {sign: rank for rank, sign in enumerate(SIGNS)}
# Programs catch these as a matter of course, so what follows them is the real error.
_ROUTINE = ("KeyError", "AttributeError", "StopIteration", "Empty", "ImportError", "IndexError")
_WRAPPERS = (
    "UnfilteredStackTrace",
    "SimplifiedTraceback",
    "JaxStackTraceBeforeTransformation",
    "ProcessRaisedException",
)
_UNSPECIFIC = (
    program.EXCEPTION,
    program.BAD_INPUT,
    program.DATA_ENDED,
    symptom.RUNTIME_ERROR,
    symptom.UNEXPLAINED,
    symptom.CHILD_DIED,
    symptom.CRASHED,
    symptom.CONNECTION_LOST,
    program.GAVE_UP,
)
_SIZE = r"(\d[\d.]{0,20} ?(?:[KMGT]i?B?|B|bytes))"
_SIZES = (
    rf"Used {_SIZE} of {_SIZE}",
    rf"(?:allocate|reserve) {_SIZE}.{{0,200}}?(?:There are|of which|;) {_SIZE} (?:is )?free",
    rf"with size {_SIZE} and limit {_SIZE}",
)


class Incident:
    def __init__(self, sign: Sign, line: str, force: Force, position: int) -> None:
        self.sign = sign
        self.force = force
        self.position = position  # the number of its latest line
        self.detail = message_of(line)[:900]
        self.evidence = [clip(line)]
        self.exception = ""
        self.suspected = sign is program.DATA_ENDED  # see Testimony.suspected
        self.at: float | None = None
        self.logged_at: float | None = None
        self.steps_since = 0

    @classmethod
    def of_exception(
        cls, raised: Raised, hit: Hit | None, line: str, position: int, *, stepped: bool
    ) -> Incident:
        forces: dict[str, Force] = {"uncaught": "fatal", "raised": "error"}
        sign, suspected = judge(raised, hit.sign if hit else None, stepped=stepped)
        incident = cls(sign, line, forces.get(raised.fate, "warning"), position)
        incident.exception, incident.suspected = raised.name, suspected
        incident.detail = (raised.name + raised.text.partition(raised.name)[2])[:900]
        if raised.frame:
            incident.evidence.insert(0, clip(raised.frame))
        return incident

    @property
    def unspecific(self) -> bool:
        return self.sign in _UNSPECIFIC

    @property
    def summary(self) -> str:
        detail = self.detail
        if self.sign.kind == "oom_device":
            for pattern in _SIZES:
                if sizes := re.search(pattern, detail):
                    return f"{self.sign.title}: it needed {sizes[1]} and had {sizes[2]}"
        if self.sign.kind == "device_busy" and (pid := re.search(r"pid:? (\d{1,9})", detail)):
            return f"Process {pid[1]} holds the TPU"
        return f"{self.sign.title}: {detail}" if self.sign.title else detail

    def add_message(self, line: str, hit: Hit | None) -> None:
        """A further line of the same message, which may be the one that says what happened."""
        if hit and hit.sign is program.BAD_SETTING:
            return
        if hit and hit.sign.standing not in ("killed", "exited", "hint"):
            # The peers' complaints follow a mistake in the program without being part of it.
            mistaken = self.exception.endswith((*MISTAKES, *WRONG_TYPES))
            aftermath = mistaken and hit.sign.standing != "cause"
            if hit.rank < _RANKS.get(self.sign, len(SIGNS)) and not aftermath:
                self.sign, self.detail = hit.sign, line.strip()[:900]
                self.suspected &= hit.sign.kind == "user_error"
                self._quote(clip(line))
        elif self.detail.endswith(":") and line.strip():
            self.detail = f"{self.detail} {line.strip()}"[:900]
            self._quote(clip(line))

    def chain(self, later: Incident, *, while_handling: bool) -> None:
        """`later` was raised because of this one, or while this one was being handled."""
        if self._yields_to(later, while_handling=while_handling):
            self._adopt(later)
        if later.force == "fatal" and self.force != "warning":
            self.force = "fatal"
        self.position = later.position
        self._quote(later.evidence[-1])

    def unwrap(self, child: Incident) -> None:
        """This one only passed on what a loader or a spawned process had raised."""
        if self.sign.kind in ("user_error", "unknown") or not child.unspecific:
            self._adopt(child)
        self.position = child.position
        for line in child.evidence:
            self._quote(line)

    def _adopt(self, other: Incident) -> None:
        self.sign, self.detail = other.sign, other.detail
        self.exception, self.suspected = other.exception, other.suspected

    def _yields_to(self, later: Incident, *, while_handling: bool) -> bool:
        if later.sign.standing == "exited":
            return False
        plain = self.sign.kind == "user_error" and self.sign is not program.DIVERGED
        routine = while_handling and self.exception in (*_ROUTINE, "ModuleNotFoundError")
        if (self.unspecific and self.exception in _WRAPPERS) or (plain and routine):
            return later.sign.standing != "echo" or not plain
        if later.unspecific or not (plain or self.unspecific):
            return False
        # Saves and barriers in a `finally` fail because of the first exception.
        cleaning_up = later.sign.kind in ("peer_lost", "checkpoint", "user_error")
        return not (plain and while_handling and cleaning_up)

    def _quote(self, line: str) -> None:
        if line not in self.evidence:
            self.evidence = [*self.evidence[: _MAX_EVIDENCE - 1], line]
