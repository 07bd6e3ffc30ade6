"""A run's whole log as something to scroll through, with only a window of it in memory."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from tpudeck.logs.archive import Archive
from tpudeck.logs.folding import is_odd
from tpudeck.logs.pacing import poll_interval, settled
from tpudeck.logs.pages import Pages
from tpudeck.logs.window import Window
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import END_OF_TIME, ERROR, Entry, LogFilter, Row

_LEAST_TICK, _MOST_TICK = 0.15, 0.4
_MOST_LAG = 3 * SECOND
_LAG_DECAY = 0.99  # at each tick
_BATCH_LINES = 1000  # lines that are folded before the event loop has a turn
_PAUSE = 0.001
_PAGES_BEHIND = 8  # more than that in one look, and following skips to the newest lines
_SKIP_SHOWN = 10 * SECOND
_BEFORE_ALL = Entry(0, 0, 0, 0, "", 0, "")


class Scrollback:
    """A cursor in the log. Its methods return at once; `serve` reads, and reports each change."""

    def __init__(self, archive: Archive, run: str, hosts: int, only: LogFilter) -> None:
        self._archive, self._run, self.hosts = archive, run, hosts
        self.only, self.folding = only, True
        self.loading = True  # the rows on show are not yet those that were asked for
        self._skipped_at = 0
        self._lag = 0.0  # how long the end is held back, so that its rows come with their counts
        self._moved = asyncio.Event()
        self._shown = self._open(None)

    @property
    def rows(self) -> list[Row]:
        return self._shown.rows

    @property
    def index(self) -> int:
        """The index of the cursor's row, or -1 if there are none."""
        return self._shown.index

    @property
    def here(self) -> Entry | None:
        """The line at the cursor, or the one that it is on its way to."""
        window = self._window
        return window.rows[window.index].first if window.rows else window.cursor

    @property
    def following(self) -> bool:
        return self._window.cursor is None

    @property
    def skipping(self) -> bool:
        """Whether following has lately had to pass over lines. They are above, as ever."""
        return self.following and settled(self.hosts) - self._skipped_at < _SKIP_SHOWN

    def is_odd(self, index: int) -> bool:
        workers = len(self.only.workers) if self.only.workers else self.hosts
        return self.folding and is_odd(self.rows, index, workers)

    def move(self, rows: int) -> None:
        """Move the cursor. Up pauses, and down from the very last row follows again."""
        window = self._shown
        if not window.rows or window is not self._window:
            return
        at, last = window.index, len(window.rows) - 1
        if rows > 0 and (self.following or (at == last and window.at_end)):
            window.cursor = None
        else:
            window.cursor = window.rows[min(max(at + rows, 0), last)].first
        self._moved.set()

    def go(self, entry: Entry) -> None:
        if self._window.since <= entry.time < self._window.until:
            self._window.cursor = entry
            self._moved.set()
        else:
            self._open(entry)

    def pause(self) -> None:
        self.move(0)

    def follow(self) -> None:
        if not self.following:
            self._open(None)

    def to_start(self) -> None:
        self._open(_BEFORE_ALL)

    def show(self, only: LogFilter, folding: bool) -> None:
        """Change what is shown, and stay at the same moment of the run."""
        self.only, self.folding = only, folding
        self._open(self._window.cursor)

    async def find(self, text: str, backwards: bool = False) -> Entry | None:
        """Go to the next row that has the text, round the end of the run if need be."""
        only, here = replace(self.only, text=text), self.here
        if self.following and backwards:  # the last row has not been passed
            here = None
        found = await self._next(only, here, backwards) if here else None
        if found := found or await self._next(only, None, backwards):
            self.go(found)
        return found

    async def first_error(self) -> Entry | None:
        if found := await self._next(replace(self.only, level=ERROR), None, False):
            self.go(found)
        return found

    async def everything(self) -> AsyncIterator[list[Entry]]:
        """Yield all the lines that the filter lets through, unfolded."""
        pages = self._archive.pages(self._run, self.only)
        await pages.pin()
        async for entries in pages.scan():
            yield entries

    async def serve(self, changed: Callable[[], object]) -> None:
        tick = min(max(poll_interval(self.hosts), _LEAST_TICK), _MOST_TICK)
        while True:
            self._moved.clear()
            window, pages = self._window, self._pages
            busy = await self._load(window, pages)
            if window is not self._window:
                continue
            if not busy or (window.rows and not window.needs_more(backwards=self.following)):
                self.loading = False
            if window.rows or not self.loading:
                self._shown = window
            changed()
            if not busy:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(tick):
                        await self._moved.wait()

    def _end(self) -> int:
        return settled(self.hosts) - round(self._lag)

    def _open(self, cursor: Entry | None) -> Window:
        at = cursor.time if cursor else self._end()
        self._window = Window(at, self.folding, cursor)
        self._pages = self._archive.pages(self._run, self.only)
        self.loading = True
        self._moved.set()
        return self._window

    async def _next(self, only: LogFilter, here: Entry | None, backwards: bool) -> Entry | None:
        """Return the nearest such line that is not folded into a match already passed."""
        above = self.rows[: self.index + 1] if here and not backwards else []
        seen = {e for row in above if only.sift([row.first]) for e in row.entries}
        start = END_OF_TIME if backwards else 0
        if here:
            start = here.time + 1 if backwards else here.time
        async for entries in self._archive.pages(self._run, only).scan(start, backwards):
            for entry in reversed(entries) if backwards else entries:
                beyond = here is None or (entry < here if backwards else entry > here)
                if beyond and entry not in seen:
                    return entry
        return None

    async def _load(self, window: Window, pages: Pages) -> bool:
        """Take in late lines, and a page on each side that needs one. Returns whether to go on."""
        if pages.mark == END_OF_TIME:
            await pages.pin()
        late, earliest = await pages.arrivals(window.since, window.until)
        if late is None:
            self._skipped_at = max(self._skipped_at, earliest)  # so old lines bring no notice
            return self._start_over(window)
        await _add(window, late)
        self._lag *= _LAG_DECAY
        if late and (lateness := settled(self.hosts) - late[0].time) < _MOST_LAG:
            self._lag = max(self._lag, lateness)
        now = max(self._end(), window.cursor.time + 1 if window.cursor else 0)
        window.at_start &= earliest >= window.since
        busy, behind = False, 0
        while window.until < now and (window.cursor is None or window.needs_more(backwards=False)):
            page = await pages.later(window.until, now)
            await _add(window, page.entries)
            window.until, window.at_end, busy = page.edge, page.final, not page.final
            if window.cursor or page.final:
                break
            if (behind := behind + 1) > _PAGES_BEHIND:
                self._skipped_at = now
                return self._start_over(window)
        if window.until < now and not busy:
            window.at_end = False
        if not window.at_start and window.needs_more(backwards=True):
            page = await pages.earlier(window.since)
            await _add(window, page.entries, backwards=True)
            # Just before the first line, so that a back-fill is paged in and not taken for late.
            edge = page.entries[0].time if page.entries else window.since
            window.since, window.at_start = edge if page.final else page.edge, page.final
            busy = busy or not page.final
        window.trim()
        return busy

    def _start_over(self, window: Window) -> bool:
        if window is self._window:
            self._open(window.cursor)
        return True


async def _add(window: Window, entries: list[Entry], backwards: bool = False) -> None:
    starts = range(0, len(entries), _BATCH_LINES)
    for count, start in enumerate(reversed(starts) if backwards else starts):
        if count:
            await asyncio.sleep(_PAUSE)
        window.add(entries[start : start + _BATCH_LINES], backwards)
