"""How a log line is shown, the same in the cockpit and in the commands."""

import functools
import re
import time

from tpudeck import InvalidInput
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import LEVELS, Entry, LogFilter, Row
from tpudeck.model.text import coloured, inert
from tpudeck.model.wording import worker_ranges
from tpudeck.model.worker_numbers import parse_workers, require_workers

MOST_CHARS = 4000  # of one line, on a screen
FILTER_EXAMPLE = "worker:0-3,7 level:error attempt:2"
ODD = "≠"
TIMES = "\N{MULTIPLICATION SIGN}"


def clock(entry: Entry) -> str:
    return _clock(entry.time // SECOND)


@functools.lru_cache(16)
def _clock(second: int) -> str:
    return time.strftime("%H:%M:%S", time.localtime(second))


def day(entry: Entry) -> str:
    return time.strftime("%b %d", time.localtime(entry.time // SECOND))


def who(row: Row) -> str:
    count = len(row.entries)
    return f"w{row.first.worker}" if count == 1 else f"{TIMES}{count}"


@functools.lru_cache(256)
def which(bits: int, hosts: int) -> str:
    """Name a row's workers, or the others if that is shorter."""
    present, absent = ([w for w in range(hosts) if bits >> w & 1 == bit] for bit in (1, 0))
    ways = [worker_ranges(present), *([f"not {worker_ranges(absent)}"] if absent else [])]
    return min((re.sub(r"(\d+)", r"w\1", way) for way in ways), key=len)


def log_text(entry: Entry, colours: bool = False, clipped: bool = False) -> str:
    """Return one line, with nothing in it that a terminal would obey, unless it is a colour."""
    text = entry.text
    if "\r" in text:
        text = text.rstrip("\r").rpartition("\r")[2]
    over = len(text) - MOST_CHARS if clipped else 0
    if over > 0:
        text = text[:MOST_CHARS]
    if not text.isprintable():
        text = (coloured if colours else inert)(text).replace("\n", " ↵ ")
    if over > 0:
        text += f" … and {over:,} more characters"
    return f"[tpudeck] {text}" if entry.stream == "tpudeck" else text


def plain_lines(entries: list[Entry]) -> str:
    """Format the lines for a pipe or a file."""
    return "".join([f"{_clock(e.time // SECOND)} w{e.worker} | {log_text(e)}\n" for e in entries])


def filter_text(only: LogFilter) -> str:
    words = [f"worker:{worker_ranges(sorted(only.workers))}"] if only.workers else []
    words += [f"level:{LEVELS[only.level]}"] if only.level else []
    words += [] if only.attempt is None else [f"attempt:{only.attempt}"]
    return " ".join(words)


def parse_filter(text: str, hosts: int) -> LogFilter:
    """Read what `filter_text` writes. `w3`, `error` and `a2` will do too."""
    workers: frozenset[int] = frozenset()
    level, attempt = 0, None
    for word in text.lower().split():
        named = re.fullmatch(r"(?:level:)?(info|warn|error)(?:ing)?s?", word)
        if named:
            level = [name.startswith(named[1]) for name in LEVELS].index(True)
        elif named := re.fullmatch(r"a(?:ttempt)?:?(\d{1,9})", word):
            attempt = int(named[1])
        elif named := re.fullmatch(r"(?:w(?:orkers?)?:?)?(\d[-,\dw]*)", word):
            workers |= parse_workers(named[1]) or frozenset()
        else:
            raise InvalidInput(f"{word} is no filter. Write them like {FILTER_EXAMPLE}.")
    require_workers("This run", hosts, sorted(workers, reverse=True))
    return LogFilter(workers or None, level, attempt)
