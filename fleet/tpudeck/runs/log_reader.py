"""Read a run's output from all its workers and incarnations, merged by time."""

import bisect
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from tpudeck.logs.archive import Archive
from tpudeck.logs.folding import HORIZON, NEARBY, LineFolder, is_odd
from tpudeck.logs.pacing import settled
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import END_OF_TIME, Entry, LogFilter, Row
from tpudeck.model.progress import Say
from tpudeck.runs import log_feed
from tpudeck.runs.log_sources import LogSource

_LAG_LINES = 500
_MOST_HELD = 100_000  # lines that wait for their fellows
_LIVE_HORIZON = 1 * SECOND  # nobody who is watching would wait for the whole one

Batches = AsyncGenerator[list[Entry]]


async def read(
    archive: Archive,
    run: LogSource,
    only: LogFilter,
    last: int | None,
    follow: bool,
    say: Say,
    of_each: bool = False,
) -> Batches:
    """Yield a run's lines. Following ends when the run has, and its last lines have been read.

    An empty batch ends the lines that were there already, and each look for new ones. With
    `of_each`, it reaches back far enough for the `last` of every worker, unless one lags badly.
    """
    sparse = only.level or only.attempt is not None  # so the last of them may be anywhere
    if errors := await run.catch_up(None if sparse else last):
        more = f" ({len(errors)} workers in all)" if errors[1:] else ""
        say(f"The newest lines may be missing{more}: {errors[0]}")
    pages = archive.pages(run.id, only)
    cursors = await pages.pin()
    if last and of_each:
        last = (last + _LAG_LINES) * run.workers
    async for entries in pages.scan() if last is None else pages.tail(last):
        if entries:
            yield entries
    if follow:
        async with aclosing(_follow(archive, run, only, cursors)) as batches:
            async for batch in batches:
                yield batch


async def _follow(
    archive: Archive, run: LogSource, only: LogFilter, cursors: dict[int, int]
) -> Batches:
    pages = archive.pages(run.id, LogFilter(workers=only.workers))
    held: list[Entry] = []
    async with aclosing(log_feed.follow(archive, run, browsing=False)) as states:
        async for copying in states:
            yield []
            if ended := copying.at_rest:
                await run.catch_up()
            due, more = END_OF_TIME if ended else settled(run.workers), True
            while more:
                entries, moved = await pages.following(cursors)
                cursors |= moved
                held += [e for e in only.sift(entries) if only.attempt in (None, e.attempt)]
                held.sort()
                more = bool(moved)
                ready = len(held) - _MOST_HELD
                if not more:
                    ready = bisect.bisect_left(held, due, key=lambda entry: entry.time)
                if ready > 0:
                    yield held[:ready]
                    del held[:ready]
            if ended:
                return


async def folded(
    batches: Batches, hosts: int, last: int | None
) -> AsyncGenerator[list[tuple[Row, bool]]]:
    """Yield rows once no more workers are expected in them, each with whether it is odd.

    Of the lines that were there already, only the `last` rows are given.
    """
    folder, given = LineFolder(), 0
    rows: list[Row] = []  # the first `given` are kept only for comparison
    backlog = None if last is None else deque[tuple[Row, bool]](maxlen=last)

    def release(before: int) -> list[tuple[Row, bool]]:
        nonlocal given
        start, held = given, sum(len(row.entries) for row in rows[given:])
        while given < len(rows) and (rows[given].first.time < before or held > _MOST_HELD):
            held -= len(rows[given].entries)
            given += 1
        ready = [(rows[at], is_odd(rows, at, hosts)) for at in range(start, given)]
        if ready:
            del rows[: max(given - NEARBY, 0)]
            given = min(given, NEARBY)
            folder.keep_only(rows[given:])
        return ready

    live, surplus = False, 0
    async with aclosing(batches):
        async for batch in batches:
            rows += folder.add(batch)
            live = live or not batch
            ready = release(settled(hosts) - _LIVE_HORIZON if live else batch[-1].time - HORIZON)
            if backlog is not None:
                backlog.extend(ready)
                if not live:
                    continue
                young = len(rows) - given  # these are still held, but were there already too
                surplus = max(len(backlog) + young - (last or 0), 0)
                ready, backlog = list(backlog), None
            ready, surplus = ready[surplus:], max(surplus - len(ready), 0)
            if ready:
                yield ready
    ready = release(END_OF_TIME)[surplus:]
    if ready := ready if backlog is None else list(deque([*backlog, *ready], backlog.maxlen)):
        yield ready
