"""Fold a line that many workers print into one row, and tell which worker is the odd one."""

import functools
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence

from tpudeck.logs.levels import shape
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import ERROR, INFO, Entry, Row

HORIZON = 30 * SECOND  # workers reach the same line this far apart while they start
_REPEATS = 32  # how many printings of one line a worker may lag by, and still be folded
NEARBY = 8  # the rows on each side that a row is compared with
_HEAD = 600  # the rest of a longer line is compared as it stands

# What must differ when several workers print one line.
_NUMBER = r"0+(?:[.,]0+)*(?:e[-+]?0+)?"
_SPAN = r"(?:0+:)?00:00"
_RANK = r"(?:process|rank|worker|host|task|node)(?:[_ ]?(?:id|idx|index))?"
_LEVEL = "(?:debug|info|warning|error|critical)"
_HOST = r"\b[a-z][-a-z0]{0,62}-w-0+\b"

# These match shapes, in which every digit is 0.
_INCIDENTAL = rf"""
      (?<![a-z0]) [iwef]0000\ 00:00:[0.]+ \ +0+\               # glog, and its thread
    | 0000[-/]00[-/]00 [t\ _] 00:00:00 (?:[.,]0+)? (?:z|[-+]00:?00)?
      (?: [-\ |:]+ (?:{_LEVEL}[-\ |:]+)? (?:\[0+\]|0{{3,}}(?=\ *[-|:])) (?!.*loss) )?  # and a pid
    | (?<![0:]) 00:00:00 (?:[.,]0+)?
    | (?: ^\[? | "(?:t|ts|time|timestamp)":\ ? ) 0{{10}} (?:\.0+)? (?!0)      # seconds since 1970
    | \b (?:pid|tid|ppid|thread|threadid|thread_id) ["':=\ -]{{1,3}} 0+
    | \[ {_RANK} [:=\ ]? 0+ (?:/0+)? \] | (?<=[a-z]) \[ 0{{3,7}} \] (?=:)
    | \[ 0{{12,}} \] | \b 0x[0a-f]{{6,}} \b
"""
_MEASURED = rf"""
    | {_HOST} | \b 0{{1,3}}(?:\.0{{1,3}}){{3}} \b
    | (?<![a-z]) {_RANK} (?:\ is\ |["':=_\ \#-]{{1,3}})? 0+ (?![.0])
    | {_SPAN} (?: < (?:{_SPAN}|\?) )? (?=[,\]])                             # tqdm's times
    | (?<![a-z0.]) \ * {_NUMBER} \ ? (?: s/it|[a-z]{{0,10}}/s(?:ec)?|[mun]?s|sec(?:ond)?s? ) \b
    | \b (?: seconds | secs? | dt | eta | mfu | [a-z_]{{0,20}}(?:time|elapsed|duration|throughput)
           | [a-z_]{{1,20}}(?:/s|/sec|_per_sec(?:ond)?)(?:/[a-z]+)? ) ["':=\ ]{{1,4}} {_NUMBER}
"""
_IN_ERRORS = re.compile(_INCIDENTAL.encode(), re.VERBOSE)
_IN_OTHERS = re.compile((_INCIDENTAL + _MEASURED).encode(), re.VERBOSE)
_HOST_NAME = re.compile(r"-w-(\d+)\b")


class LineFolder:
    """Puts each line in the row of an equal line from another worker, or in a new row."""

    def __init__(self) -> None:
        self._alike: dict[Hashable, list[Row]] = {}
        self._last_error: dict[int, Entry] = {}  # by worker, where its latest error line is shown

    def add(self, entries: Sequence[Entry], backwards: bool = False) -> list[Row]:
        """Take in lines, which come before all others if `backwards`. Returns the new rows."""
        new, alike = [], self._alike
        for entry in reversed(entries) if backwards else entries:
            key = entry.attempt, _fold_key(entry)
            rows = alike.get(key)
            row = _row_to_join(rows, entry, backwards) if rows else None
            if entry.level == ERROR and not backwards:
                row = self._in_order(row, entry)
            if row is None:
                new.append(row := Row(entry, key))
                rows = alike.setdefault(key, [])
                rows.insert(0 if backwards else len(rows), row)
                continue
            row.entries.append(entry)
            row.workers |= 1 << entry.worker
            if entry.time <= row.first.time:
                row.first = min(row.first, entry)
        return new

    def keep_only(self, rows: Iterable[Row]) -> None:
        """Forget all rows but these, which are in order."""
        self._alike = {}
        for row in rows:
            self._alike.setdefault(row.key, []).append(row)

    def _in_order(self, row: Row | None, entry: Entry) -> Row | None:
        """Return the row, unless joining it would put this worker's traceback out of order."""
        previous = self._last_error.get(entry.worker)
        if row and previous and row.first < previous < entry:
            row = None
        self._last_error[entry.worker] = row.first if row else entry
        return row


def _row_to_join(rows: list[Row], entry: Entry, backwards: bool) -> Row | None:
    """Return the row after the last that has this worker, so repeats pair off in order."""
    found = None
    for row in rows[:_REPEATS] if backwards else rows[: -_REPEATS - 1 : -1]:
        near = abs(row.first.time - entry.time) <= HORIZON
        if near and row.workers >> entry.worker & 1:
            break
        if near:
            found = row
    return found


def is_odd(rows: Sequence[Row], at: int, hosts: int) -> bool:
    """Return True if few workers printed this row, where the others agree on something else."""
    row = rows[at]
    if not _few(row.workers, hosts):
        return False
    near = rows[max(at - NEARBY, 0) : at + NEARBY + 1]
    common = [other for other in near if not _few(other.workers, hosts)]
    form = _without_digits(row)
    if any(not other.workers & row.workers and _without_digits(other) == form for other in common):
        return True
    differing = 0
    for other in near:
        if _few(other.workers, hosts) and other.first.level >= row.first.level:
            differing |= other.workers
    if row.first.level == ERROR:
        return _few(differing, hosts)
    reporter = _reporter(near)
    return bool(common) and row.workers != reporter and _few(differing & ~reporter, hosts)


def _reporter(near: Sequence[Row]) -> int:
    """Return the bit of the worker that prints the most ordinary lines alone, or else worker 0's.

    By convention JAX's process 0 alone reports on much, and on TPUs any worker may have it.
    """
    alone = [r.workers for r in near if r.workers.bit_count() == 1 and r.first.level <= INFO]
    return max(sorted(alone), key=alone.count, default=1)


def _few(workers: int, hosts: int) -> bool:
    return 2 * workers.bit_count() <= hosts


def _without_digits(row: Row) -> bytes:
    return shape(row.first.text[:200]).replace(b"0", b"")


def _fold_key(entry: Entry) -> Hashable:
    """Return a key that ignores times, ids and speeds. That of an error keeps speeds and peers."""
    text, failed = entry.text, entry.level == ERROR
    if failed and "-w-" in text:
        own = str(entry.worker)
        text = _HOST_NAME.sub(lambda name: "-w-" if name[1] == own else name[0], text)
    if len(text) <= _HEAD:
        return _picker(shape(text), failed)(text.encode(errors="replace"))
    head = text[:_HEAD]
    return _picker(shape(head), failed)(head.encode(errors="replace")), hash(text[_HEAD:])


@functools.lru_cache(8192)
def _picker(shape: bytes, failed: bool) -> Callable[[bytes], Hashable]:
    """Return a function that picks the parts to compare from a line of this shape."""
    kept, start = [], 0
    for found in (_IN_ERRORS if failed else _IN_OTHERS).finditer(shape.lower()):
        kept.append(slice(start, found.start()))
        start = found.end()
    return operator.itemgetter(*kept, slice(start, None))
