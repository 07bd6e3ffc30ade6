"""Which of the signs on a line to believe."""

from __future__ import annotations

import re

from . import machine_signs as machine
from . import program_signs as program
from . import symptom_signs as symptom
from .catalogue import PHRASEBOOK
from .signs import Hit, words_of
from .text import FATAL_LINE

# As often a remark as an error.
_COMPLAINTS = frozenset(
    b"cannot could couldn unable denied timed unauthorized forbidden mismatch unexpected"
    b" unexpectedly unsupported incompatible exceeded refused corrupted unhealthy".split()
)
_TROUBLE = _COMPLAINTS.union(
    b"error errors failed failure fatal critical exception what aborted unavailable unimplemented"
    b" unauthenticated internal invalid deadline exhausted".split()
)
# Runtimes list a preemption among a failure's possible causes, and trainers say that they are
# ready for one.
_HEDGES = frozenset(
    b"may might either possibly perhaps if case whether enabled disabled registered registering"
    b" installed installing".split()
)
_GUESSWORK = (
    r"This can happen (?:if|when)|otential (?:root )?causes|ossible (?:causes|reasons)"
    r"|If (?:you are|this is) [\w ]{0,30}private"
)
_SETTING = r"(?<!\w)(?=[a-z\d]{1,40}_)[a-z\d_]{3,80}['\"]? ?[=:]"


def looks_troubled(line: str, words: list[bytes]) -> bool:
    """A quick test that every error line passes, and few others."""
    return (
        not _TROUBLE.isdisjoint(words)
        or ": E " in line
        or "Data loss" in line
        or (line[0] == "E" and line[1:5].isdigit())
        or ("F" in line and FATAL_LINE.search(line) is not None)
    )


def complains(line: str) -> bool:
    return not _COMPLAINTS.isdisjoint(words_of(line))


def stated(hits: list[Hit], line: str) -> list[Hit]:
    """Drop the causes that a line offers only as guesses."""
    if not (hits and (guess := re.search(_GUESSWORK, line))):
        return hits
    certain = PHRASEBOOK.hits(words_of(line[: guess.start()]))
    return [hit for hit in hits if hit in certain or hit.sign.standing != "cause"]


def believed(hits: list[Hit], line: str, *, grave: bool) -> list[Hit]:
    """`grave` says that the line is an exception or a fatal error."""
    hits = stated(hits, line)
    if grave:
        hits = [hit for hit in hits if hit.sign not in (symptom.ROUTINE, symptom.STACK_DUMP)]
    elif hits and (bare := re.sub(_SETTING, " ", line)) != line:
        # `watchdog_timeout=300` is no timeout, but `train_loss=nan` is a NaN.
        still = PHRASEBOOK.hits(words_of(bare))
        hits = [
            h for h in hits if h in still or h.sign.kind == "none" or h.sign is program.NAN_LOGGED
        ]
    if hits and hits[0].sign is machine.PREEMPTED and not _HEDGES.isdisjoint(words_of(line)):
        hits = [hit for hit in hits if hit.sign is not machine.PREEMPTED]
    return hits
