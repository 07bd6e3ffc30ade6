"""A log line as the archive keeps it, a row of equal lines, and a filter over lines."""

from collections.abc import Hashable

from msgspec import Struct

from tpudeck.model.host_clocks import SECOND
from tpudeck.model.text import inert
from tpudeck.model.views import LogLine

INFO, WARNING, ERROR = range(3)
LEVELS = ("info", "warning", "error")
END_OF_TIME = 1 << 62


class Entry(Struct, frozen=True, order=True, array_like=True, gc=False):
    """One line of one worker. Entries sort into the order in which they are shown."""

    time: int  # microseconds, corrected for the host's clock
    worker: int
    number: int  # in its journal
    attempt: int
    stream: str
    level: int
    text: str


class Row:
    """A line, and the workers that printed it. It stands where it was first printed."""

    __slots__ = ("entries", "first", "key", "workers")

    def __init__(self, entry: Entry, key: Hashable = None) -> None:
        self.first, self.entries, self.key = entry, [entry], key
        self.workers = 1 << entry.worker  # a bit for each


def as_lines(entries: list[Entry]) -> list[LogLine]:
    return [LogLine(e.time / SECOND, e.worker, e.attempt, e.stream, e.text) for e in entries]


class LogFilter(Struct, frozen=True):
    workers: frozenset[int] | None = None
    level: int = INFO  # the least
    attempt: int | None = None
    text: str = ""  # found literally, and in either case unless it has a capital

    def sift(self, entries: list[Entry]) -> list[Entry]:
        """Filter by level and text. The archive has filtered by worker and attempt already."""
        if self.level:
            entries = [entry for entry in entries if entry.level >= self.level]
        if not (text := self.text):
            return entries
        if text == text.lower():
            return [entry for entry in entries if text in inert(entry.text).lower()]
        return [entry for entry in entries if text in inert(entry.text)]
