"""Follow Python's tracebacks through launcher prefixes, notebooks and interleaved lines."""

import re
from typing import NamedTuple

from tpudeck_agent.diagnosis.origin import Origin
from tpudeck_agent.diagnosis.text import Level, level_of

HEADER = "Traceback (most recent call last)"
GOES_ON = re.compile(
    r"(?i)(?<!not )\b(?:retrying|will retry|trying again"
    r"|ignoring|continuing|skipping|falling back)\b"
)

_FRAME = re.compile(r'File "([^"]{1,400})", line \d{1,9}(?:,? in (\S{1,100}))?')
_NOTEBOOK_SOURCE = re.compile(r" {0,12}(?:-{0,9}> {0,4})?\d{1,6}(?: |$)|[│╭╰]")
_NOTEBOOK_FRAME = re.compile(r"(?:File |\[|│ )?([~/]\S{1,400}\.py)\S{0,80},? ?in ([\w<>]{1,100})")
_ANY_CLASS = re.compile(
    r"(?:(?:[\w<>]{1,60}\.){0,9}_?[A-Z][a-zA-Z\d_]{0,60}[a-z]\w{0,30}"
    r"|(?:\w{1,60}\.){1,9}(?:\w{0,9}error|timeout))(?=: |:?$)"
)
# Only where the indentation has survived can these be told from a line of source.
_ODD_CLASS = re.compile(r"(?!wandb|INFO|WARN|ERROR|DEBUG)[A-Za-z_][\w.]{0,200}(?<!\.)(?=: )")
_NAMED_CLASS = re.compile(
    r"(?<![\w.'\"(=/-])(?:\w{1,60}\.){0,9}"
    r"(?:_?[A-Z]\w{0,60}(?:Error|Exception)|Exception|BrokenProcessPool)(?=: |:$| \(see above)"
    r"|^(?:\w{1,60}\.){1,9}(?:exceptions|errors)\.[A-Z]\w{1,60}(?=: )|^[A-Z]\w{1,60}Error$"
)
_NOISE = re.compile(r"Exception ignored|--- Logging error|Error in (?:atexit|sys\.excepthook)")
_THREAD = re.compile(r"Exception in thread|exception was never retrieved")
_COMPLAINT = re.compile(r"(?i)fail|error|exception|could not|caught")
# A caught exception's traceback starts where it was caught; an uncaught one's at the very top.
_OUTERMOST = ("<module>", "_run_module_as_main", "main", "_bootstrap", "_start_fn", "_mp_start_fn")


class Raised(NamedTuple):
    name: str  # the class, without its module
    text: str  # the line, from the class on
    level: Level
    frame: str = ""  # the innermost frame in the user's own code, or else the innermost of all
    origin: Origin = Origin()
    in_thread: bool = False
    under_way: bool = False  # the program had got past its start


def exception_in(line: str) -> Raised | None:
    """An exception on a line of its own, as in an excerpt or a log message."""
    found = _NAMED_CLASS.search(line, 0, 600)
    if not found or "except " in line[: found.start()]:
        return None
    return Raised(found[0].rpartition(".")[2], line[found.start() :], "error")


def unfolded(line: str) -> list[str]:
    """The rest of a traceback that a log collector has put on its header's line."""
    rest = line.partition(HEADER)[2].replace(HEADER, "")
    if "\\n" in rest:
        return [part for part in rest.replace('\\"', '"').split("\\n")[1:] if part.strip()]
    last_frame = rest.rfind('File "')
    raised = exception_in(rest[last_frame:]) if last_frame >= 0 else None
    return [raised.text] if raised else []


class Traceback:
    """One traceback, from its header to its exception."""

    def __init__(self, first: str, before: str) -> None:
        # An excerpt may start among the frames. So does a dump of stacks, which ends in no error.
        prefix, header, _ = first.partition(HEADER)
        self.has_header = bool(header)
        self._level = _announced_level(prefix, before) if header else "error"
        self._margin, self._indented = 0, False
        self._outermost = ""  # the first frame's function
        self._frame = self._innermost = ""  # the last of the user's own, and the last of all
        self._origin = Origin(in_module=not header)
        self._in_thread = "Exception in thread" in before
        self.strays = 0  # lines since the last frame that are no part of it

    def read(self, line: str) -> Raised | bool:
        """The exception if this line has it; else whether the line is part of the traceback."""
        if frame := _FRAME.search(line):
            self._margin = max(0, frame.start() - 2)
            self._indented = self.has_header and line.startswith("  File", self._margin)
            self._outermost = self._outermost or frame[2] or "<module>"
            self._innermost = line
            if "-packages/" not in frame[1] and "/lib/python" not in frame[1]:
                self._frame = line
        if frame := frame or _NOTEBOOK_FRAME.match(line):
            self.strays = 0
            self._origin.enter(frame[1], frame[2] or "")
            return True
        for body in (line[self._margin :], line):
            if (found := _ANY_CLASS.match(body)) and ("." in found[0] or self.has_header):
                return self._ended(found[0], body)
        if self._indented and not self.strays and (found := _ODD_CLASS.match(line, self._margin)):
            return self._ended(found[0], line[self._margin :])
        if line[self._margin :].startswith("  ") or _NOTEBOOK_SOURCE.match(line):
            found_alone = exception_in(line)
            if not found_alone or line.strip() != found_alone.text:
                return True
        if named := exception_in(line):
            return self._ended(named.name, named.text)
        self.strays += 1
        return line.lstrip().startswith("raise ")

    def _ended(self, name: str, text: str) -> Raised:
        from_the_top = not self._outermost or self._outermost in _OUTERMOST
        level = self._level or ("fatal" if from_the_top else "error")
        if self.has_header and self._outermost == "_run_module_as_main":
            level = "fatal"  # nothing stands above `python -m` to catch it
        frame = self._frame or self._innermost
        return Raised(name.rpartition(".")[2], text, level, frame, self._origin, self._in_thread)


def _announced_level(prefix: str, before: str) -> Level:
    before = before[:600]
    if _NOISE.search(before):
        return "info"
    if _THREAD.search(before) or "Reraising" in before:
        return "error"
    if ".cc:" in before and not level_of(prefix):
        return ""  # native code logs no Python tracebacks
    level = level_of(prefix) or level_of(before)
    warned = level == "warning" and "Warning: " not in before
    if (warned or GOES_ON.search(before)) and _COMPLAINT.search(before):
        return "warning"
    return "error" if level == "error" else ""
