"""Give each line a level. Trainers print most things to stderr, so only the words can tell."""

import functools
import re
from collections.abc import Sequence

from tpudeck.model.log_entries import ERROR, INFO, WARNING
from tpudeck.model.text import inert
from tpudeck_agent.protocol.journal import NOTE, Record

_HEAD = 160
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_OPENS_TRACEBACK = ERROR + 1
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\)|^Fatal Python error|\(most recent call first\):"
)
_DECLARED = re.compile(
    r"""
      (?: ^ | [\s\[] ) (?P<glog> [IWEF] ) 0000 \s 00:00:00
    | ^ 0000-00-00 \s 00:00:00\.0+: \s (?P<tensorflow> [IWEF] ) \s
    | \b (?P<word> DEBUG | INFO | WARN(?:ING)? | ERROR | FATAL | CRITICAL ) \b
    | (?: ^ | \[ | (?:level|severity) ["':=\s]{1,4} )
      (?P<label> (?i: debug | info | warn(?:ing)? | error | fatal | critical ) ) ["':\]]
    """,
    re.VERBOSE,
)
_LETTERS = {"D": INFO, "I": INFO, "W": WARNING}
_ERROR_SIGN = re.compile(
    r"(?:Error|Exception)(?::|$)|^(?:RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|INTERNAL|UNAVAILABLE):"
    r"|Segmentation fault|\(core dumped\)|: command not found|(?:^|0 +)Killed\b|Check failed:"
)
_WARNING_SIGN = re.compile(r"Warning:|(?i:loss[\"':= ]{1,4}(?:nan|inf)\b)")
_NOTE_ERROR = re.compile(r"exited with status [1-9]|was killed by|was lost|could not|did not start")
_NOTE_WARNING = re.compile(r"^(?:stopping|sending|killing)|lines (?:are gone|were lost)")
_RANK = re.compile(r"^\[rank\d+\]: ?")


def shape(text: str) -> bytes:
    """Turn every digit into 0. A log has few such shapes, so what they imply can be cached."""
    return text.encode(errors="replace").translate(_DIGITS)


def levels(records: Sequence[Record], in_traceback: bool) -> tuple[list[int], bool]:
    """Return each record's level, and whether the last one leaves a traceback unfinished."""
    found = []
    for _, _, _, stream, text in records:
        if stream == NOTE:
            level, in_traceback = _note_level(text), False
        elif (level := _level(shape(text[:_HEAD]))) == _OPENS_TRACEBACK:
            level, in_traceback = ERROR, True
        elif in_traceback and (in_traceback := _is_frame(text)):
            level = ERROR
        found.append(level)
    return found, in_traceback


def _note_level(text: str) -> int:
    return ERROR if _NOTE_ERROR.search(text) else WARNING if _NOTE_WARNING.search(text) else INFO


def _is_frame(text: str) -> bool:
    return _RANK.sub("", inert(text[:_HEAD])).startswith("  ")


@functools.lru_cache(4096)
def _level(head: bytes) -> int:
    text = inert(head.decode())
    if _TRACEBACK.search(text):
        return _OPENS_TRACEBACK
    if declared := _DECLARED.search(text):
        return _LETTERS.get(declared[declared.lastgroup or 0][0].upper(), ERROR)
    return ERROR if _ERROR_SIGN.search(text) else WARNING if _WARNING_SIGN.search(text) else INFO
