"""Fold a line that many workers print into one row, and tell which worker is the odd one."""

from collections.abc import Hashable, Iterable, Sequence

from tpudeck.logs.levels import shape
from tpudeck.logs.normalise import fold_key
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import ERROR, INFO, Entry, Row

HORIZON = 30 * SECOND  # workers reach the same line this far apart while they start
_REPEATS = 32  # how many printings of one line a worker may lag by, and still be folded
NEARBY = 8  # the rows on each side that a row is compared with


class Folder:
    """Puts each line in the row of an equal line from another worker, or in a new row."""

    def __init__(self) -> None:
        self._alike: dict[Hashable, list[Row]] = {}
        self._last_error: dict[int, Entry] = {}  # by worker, where its latest error line is shown

    def add(self, entries: Sequence[Entry], backwards: bool = False) -> list[Row]:
        """Take in lines, which come before all others if `backwards`. Returns the new rows."""
        new, alike = [], self._alike
        for entry in reversed(entries) if backwards else entries:
            key = entry.attempt, fold_key(entry)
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
