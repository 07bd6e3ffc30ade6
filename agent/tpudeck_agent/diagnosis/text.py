"""What a single line looks like: its level, its time, and its text without the prefix."""

import json
import re
from typing import Literal

from tpudeck_agent.steps.reading import ESCAPE

# Of an exception: "fatal" ended the main thread; "error" ended another, or the log does not say;
# "warning" was handled by the program; "info" is noise from cleaning up.
Level = Literal["fatal", "error", "warning", "info", ""]

_MAX_CHARS = 3000
_SHOWN_CHARS = 300
# torchrun, Ray, xla_dist, mpirun and accelerate put these before a process's own words.
_LAUNCHER = re.compile(
    r"\[rank\d{1,6}\]: ?|\([\w.]{0,60} ?pid=[^)]{1,60}\) |[\d :.-]{27,36}\[\d{1,4}\] "
    r"|(?:\[\d{1,4},\d{1,6}\]<)?std(?:err|out)(?:>:|: )"
)
_LEVEL = re.compile(
    r"(?<![A-Za-z])([IWEF])\d{3,4} \d\d:\d\d|(?:\d: |^)([IWEF]) (?=[ \d]{0,12}\S{1,200}:\d{1,6}\])"
    r"|(?<![\w.])(INFO|DEBUG|WARN|ERROR|CRITICAL|FATAL)(?:ING)?(?!\w)|[a-z](W)arning: "
)
_LEVELS: dict[str, Level] = {"F": "fatal", "E": "error", "C": "error", "W": "warning"}
# It starts with a plain letter, which makes the search quick enough for every line.
FATAL_LINE = re.compile(
    r"F(?:\d{4} \d\d:\d\d|(?:(?<=\d: F)|(?<=^F)) (?=[ \d]{0,12}\S{1,200}:\d{1,6}\])"
    r"|ATAL(?<![\w.=]FATAL)[]:| -]{1,9}\w)"
)
# A status of TensorFlow, XLA or gRPC, where nothing but a list's number or a label precedes it.
_STATUS_LINE = (
    r"(?i)(?:^[>#\s]{0,9}|\(\d{1,3}\) |status: |\] )(?:invalid.argument|deadline.exceeded"
    r"|resource.exhausted|failed.precondition|permission.denied|data.loss|unavailable"
    r"|unimplemented|unauthenticated|internal|aborted): "
)
_RELAYED = ("OP_REQUIRES failed", "Error reported to Coordinator", "Error recorded from", "what():")
# As often a remark as an error.
COMPLAINTS = frozenset(
    b"cannot could couldn unable denied timed unauthorized forbidden mismatch unexpected"
    b" unexpectedly unsupported incompatible exceeded refused corrupted unhealthy".split()
)
_TROUBLE = COMPLAINTS.union(
    b"error errors failed failure fatal critical exception what aborted unavailable unimplemented"
    b" unauthenticated internal invalid deadline exhausted".split()
)
_TIME = re.compile(r"(?:[IWEF]|\d{4}-)(\d\d)-?(\d\d)[ T](\d\d):(\d\d):(\d\d(?:[.,]\d{1,9})?)")
_SOURCE = re.compile(r"\.(?:py|cc|cpp|h|inc):\d{1,6}\] ")


def plain(line: str) -> str:
    line = line[:_MAX_CHARS]
    line = ESCAPE.sub("", line) if "\x1b" in line else line
    launcher = _LAUNCHER.match(line)
    return (line[launcher.end() :] if launcher else line).rstrip()


def level_of(line: str) -> Level:
    found = _LEVEL.search(line, 0, 200)
    if found and found[3] == "FATAL" and not FATAL_LINE.search(line):
        return ""  # the value of a setting
    if not found:
        return "fatal" if FATAL_LINE.search(line) and ".cc:" in line else ""
    return _LEVELS.get(found[found.lastindex or 0][0], "info")


def looks_troubled(line: str, words: list[bytes]) -> bool:
    """Whether it may be an error. This is quick, and every error line passes it."""
    return (
        not _TROUBLE.isdisjoint(words)
        or ": E " in line
        or "Data loss" in line
        or (line[0] == "E" and line[1:5].isdigit())
        or ("F" in line and FATAL_LINE.search(line) is not None)
    )


def relays_failure(line: str) -> bool:
    """Whether native code passes a failure on in it, at any log level or none."""
    return any(mark in line for mark in _RELAYED) or bool(re.search(_STATUS_LINE, line[:300]))


def after_bar(line: str) -> str:
    """Return what was printed onto the end of a progress bar, which has no newline."""
    if "%|" in line and (end := line.find("]", line.find("%|"))) >= 0:
        return line[end + 1 :].strip()
    return ""


def logged_at(line: str) -> float | None:
    """Return its time in a year of 31-day months. glog prints no year, and only order matters."""
    found = _TIME.search(line, 0, 120)
    if not found or found[1] == "00":
        return None
    month, day, hour, minute = map(int, found.groups()[:4])
    return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + float(found[5].replace(",", "."))


def message_of(line: str) -> str:
    source = _SOURCE.search(line, 0, 400)
    return line[source.end() :] if source else line


def clip(text: str) -> str:
    """Cut to a length that is also short as JSON, where one character can take twelve."""
    text = text.strip()[:_SHOWN_CHARS]
    while len(json.dumps(text)) > _SHOWN_CHARS + 100:
        text = text[: len(text) * 3 // 4]
    return text


def one_line(text: str) -> str:
    return clip(" ".join("".join(c if c.isprintable() else " " for c in text[:900]).split()))
