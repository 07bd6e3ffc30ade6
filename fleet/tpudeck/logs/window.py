"""The part of a run's log that is in memory: the rows between two times, around a cursor."""

import bisect
from operator import attrgetter

from tpudeck.logs.folding import HORIZON, LineFolder
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import Entry, Row

# Each is for one side of the cursor.
_LEAST_ROWS = 200
_MOST_ROWS = 2000
_MOST_BYTES = 12 * 1024 * 1024
_BYTES_AN_ENTRY = 250  # besides its text
_SLACK = 1.5  # how far a side may outgrow its limits, so that trimming is rare

_GRACE = SECOND * 3 // 10  # a newer row is likely to lack some of its workers yet
_FIRST, _START, _TIME = map(attrgetter, ("first", "first.time", "time"))


class Window:
    def __init__(self, at: int, folding: bool, cursor: Entry | None) -> None:
        self.since = self.until = at
        self.at_start = self.at_end = False  # the archive has nothing beyond that edge
        self.cursor = cursor  # None keeps it at the end
        self.rows: list[Row] = []
        self._entries: list[Entry] = []
        self._folder = LineFolder() if folding else None
        self._bytes = 0

    @property
    def index(self) -> int:
        """The index of the cursor's row, or of where it would be if a filter hides its line."""
        last = len(self.rows) - 1
        if (cursor := self.cursor) is None:
            settled = self.until - _GRACE if self._folder else self.until
            return min(max(bisect.bisect_left(self.rows, settled, key=_START) - 1, 0), last)
        at = bisect.bisect_left(self.rows, cursor, key=_FIRST)
        if self._folder and not (at <= last and self.rows[at].first == cursor):
            for above in range(at - 1, -1, -1):  # its line may be folded into an earlier row
                row = self.rows[above]
                if row.first.time < cursor.time - 2 * HORIZON:
                    break
                if row.workers >> cursor.worker & 1 and cursor in row.entries:
                    self.cursor = row.first
                    return above
        return min(at, last)

    def add(self, entries: list[Entry], backwards: bool = False) -> None:
        if not entries:
            return
        at = bisect.bisect_left(self._entries, entries[0])
        until = bisect.bisect_left(self._entries, entries[-1])
        self._entries[at:until] = sorted(self._entries[at:until] + entries)
        self._bytes += _size(entries)
        self.rows += self._folder.add(entries, backwards) if self._folder else map(Row, entries)
        self.rows.sort(key=_FIRST)

    def needs_more(self, backwards: bool) -> bool:
        """Return True if that side lacks rows, or lines that may belong in the rows near by."""
        if not self.rows:
            return True
        at, (above, below) = self.index, self._lines_around()
        rows, lines = (at, above) if backwards else (len(self.rows) - 1 - at, below)
        if rows >= _MOST_ROWS or lines >= self._room():
            return False
        if rows < _LEAST_ROWS or self._folder is None:
            return rows < _LEAST_ROWS
        if backwards:
            return self.rows[at - _LEAST_ROWS // 2].first.time - self.since < HORIZON
        return self.until - self.rows[at + _LEAST_ROWS // 2].first.time < HORIZON

    def trim(self) -> None:
        if not self.rows:
            return
        at, (above, below), room = self.index, self._lines_around(), self._room()
        since, until, entries = self.since, self.until, self._entries
        if above > _SLACK * room:
            since = entries[above - room].time
        if at > _SLACK * _MOST_ROWS:
            since = max(since, self.rows[at - _MOST_ROWS].first.time)
        if below > _SLACK * room:
            until = entries[above + room].time + 1
        if len(self.rows) - at > _SLACK * _MOST_ROWS:
            until = min(until, self.rows[at + _MOST_ROWS].first.time + 1)
        if (since, until) != (self.since, self.until):
            self._keep(since, until)

    def _keep(self, since: int, until: int) -> None:
        self.at_start &= since == self.since
        self.at_end &= until == self.until
        self.since, self.until, entries = since, until, self._entries
        start, stop = (bisect.bisect_left(entries, edge, key=_TIME) for edge in (since, until))
        self._bytes -= _size(entries[:start]) + _size(entries[stop:])
        cut_short, self._entries = stop < len(entries), entries[start:stop]
        rows = []
        for row in self.rows:
            if cut_short or row.first.time < since:
                row.entries = [entry for entry in row.entries if since <= entry.time < until]
                if not row.entries:
                    continue
                row.first = min(row.entries)
                row.workers = sum(1 << entry.worker for entry in row.entries)
            rows.append(row)
        self.rows = sorted(rows, key=_FIRST)
        if self._folder:
            self._folder.keep_only(self.rows)

    def _lines_around(self) -> tuple[int, int]:
        above = len(self._entries)
        if self.cursor:
            above = bisect.bisect_left(self._entries, self.cursor)
        return above, len(self._entries) - above

    def _room(self) -> int:
        """Return how many lines like these fit on one side."""
        return _MOST_BYTES * len(self._entries) // self._bytes


def _size(entries: list[Entry]) -> int:
    return sum([len(entry.text) for entry in entries]) + _BYTES_AN_ENTRY * len(entries)
