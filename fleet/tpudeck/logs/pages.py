"""Read one run's archived lines merged by time, a page at a time, in either direction."""

import itertools
import sqlite3
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from tpudeck.logs.chunks import SPAN
from tpudeck.logs.selection import MOST_CHUNKS, Chunk, Selection
from tpudeck.model.log_entries import END_OF_TIME, Entry, LogFilter
from tpudeck.store.database import Database

_PAGE_BYTES = 1024 * 1024


class Page(NamedTuple):
    entries: list[Entry]
    edge: int  # the time from which to read the next page
    final: bool  # there is no next page


class Track(NamedTuple):
    """What one journal holds of one attempt."""

    journal: int
    worker: int
    attempt: int
    first: int
    last: int
    stop: int


class Pages(Selection):
    def __init__(self, database: Database, run: str, only: LogFilter) -> None:
        super().__init__(run, only)
        self._database = database

    async def pin(self) -> dict[int, int]:
        """See only what is here now. Returns the number of each journal's newest line."""
        [(self.mark, heads)] = await self._database.query(
            "SELECT (SELECT coalesce(max(id), 0) FROM chunks),"
            " json_group_object(id, head) FROM journals WHERE run = ?",
            self._run,
        )
        return msgspec.json.decode(heads, type=dict[int, int])

    async def later(self, since: int, until: int = END_OF_TIME) -> Page:
        """The first lines from `since` on that are earlier than `until`."""

        def read(db: sqlite3.Connection) -> Page:
            begun = self.chunks(
                db, f"start BETWEEN {since - SPAN} AND {since} AND +stop >= {since}"
            )
            beyond = self.chunks(db, f"start > {since} AND start < {until}", "start")
            taken = _a_page(begun, beyond)
            final = taken == len(beyond)
            edge = until if final else beyond[taken].start
            return Page(self.entries(db, begun + beyond[:taken], since, edge), edge, final)

        return await self._database.read(read)

    async def earlier(self, until: int) -> Page:
        """The last lines that are earlier than `until`."""

        def read(db: sqlite3.Connection) -> Page:
            begun = self.chunks(
                db, f"stop BETWEEN {until - 1} AND {until + SPAN} AND +start < {until}"
            )
            beyond = self.chunks(db, f"stop < {until - 1}", "stop DESC")
            taken = _a_page(begun, beyond)
            final = taken == len(beyond)
            edge = 0 if final else beyond[taken].stop + 1
            return Page(self.entries(db, begun + beyond[:taken], edge, until), edge, final)

        return await self._database.read(read)

    async def scan(self, start: int = 0, backwards: bool = False) -> AsyncIterator[list[Entry]]:
        """Every page from a time on, or before it. Each is in order of time, and may be empty."""
        page = Page([], start, final=False)
        while not page.final:
            page = await (self.earlier if backwards else self.later)(page.edge)
            yield page.entries

    async def tail(self, count: int) -> AsyncIterator[list[Entry]]:
        """The pages of the last so many lines, oldest first."""
        if not count:
            return
        page = Page([], END_OF_TIME, final=False)
        while count > len(page.entries) and not page.final:
            count -= len(page.entries)
            page = await self.earlier(until := page.edge)
        yield page.entries[-count:]
        async for entries in self.scan(until):
            yield entries

    async def arrivals(self, since: int, until: int) -> tuple[list[Entry] | None, int]:
        """Move the mark up to now, and return the lines between two times that it passes.

        They are None if they are too many to take in. With them comes the time of the earliest line
        that it passed at all.
        """

        def read(db: sqlite3.Connection) -> tuple[list[Entry] | None, int]:
            old, self.mark = self.mark, db.execute("SELECT max(id) FROM chunks").fetchone()[0] or 0
            new = self.chunks(db, f"id > {old} AND id <= {self.mark}", table="chunks NOT INDEXED")
            inside = [chunk for chunk in new if chunk.start < until and chunk.stop >= since]
            few = sum(chunk.bytes for chunk in inside) <= 8 * _PAGE_BYTES
            earliest = min((chunk.start for chunk in new), default=END_OF_TIME)
            return self.entries(db, inside, since, until) if few else None, earliest

        return await self._database.read(read)

    async def following(self, cursors: dict[int, int]) -> tuple[list[Entry], dict[int, int]]:
        """The next lines of the journals, with none left out, and where that leaves each cursor.

        It returns the cursors that moved. A journal with no cursor is read from its start.
        """

        def read(db: sqlite3.Connection) -> tuple[list[Entry], dict[int, int]]:
            journals = db.execute(
                "SELECT json_group_array(json_array(id, copied, head)) FROM journals"
                " WHERE run = ? AND worker >= 0",
                (self._run,),
            ).fetchone()[0]
            chunks, moved = [], {}
            for journal, copied, head in msgspec.json.decode(journals):
                if (cursor := cursors.get(journal, -END_OF_TIME)) >= head:
                    continue
                for chunk in self.numbered(db, journal, cursor, 16):
                    if chunk.first > max(copied, cursor) + 1:
                        break
                    cursor = moved[journal] = chunk.last
                    chunks.append(chunk)
            return self.entries(db, chunks), moved

        return await self._database.read(read)

    async def tracks(self, after_mark: int) -> list[Track]:
        """What the chunks between that mark and ours add."""
        rows = await self._database.query(
            "SELECT journal, worker, attempt, min(first), max(last), max(stop) FROM chunks"
            " NOT INDEXED WHERE id > ? AND id <= ? AND run = ? GROUP BY journal, attempt",
            *(after_mark, self.mark, self._run),
        )
        return [Track(*row) for row in rows]

    async def of_journal(self, journal: int, after: int, until: int) -> list[Entry]:
        """Its next lines by number, in order."""

        def read(db: sqlite3.Connection) -> list[Entry]:
            chunks = self.numbered(db, journal, after, 64)
            chunks = [chunk for chunk in chunks[: _a_page([], chunks)] if chunk.first <= until]
            return [entry for entry in self.entries(db, chunks) if after < entry.number <= until]

        return await self._database.read(read)


def _a_page(begun: list[Chunk], beyond: list[Chunk]) -> int:
    """How many to take. The begun ones are read again, so they must not be most of the work."""
    room = max(_PAGE_BYTES, sum(chunk.bytes for chunk in begun))
    sizes = itertools.accumulate(chunk.bytes for chunk in beyond[:MOST_CHUNKS])
    return sum(size <= room for size in sizes) or len(beyond[:1])
