"""Pick out the chunks of a run that a filter may want, and read their lines.

Each query returns a single row. Python gives up its lock at every row, and a thread that has to win
it back from a busy interface waits milliseconds each time.
"""

import sqlite3
from collections.abc import Iterable

import msgspec

from tpudeck.model.log_entries import END_OF_TIME, Entry, LogFilter

MOST_CHUNKS = 1000  # in a page
_ESCAPED = '"\\'


class Chunk(msgspec.Struct, array_like=True, gc=False):
    id: int
    journal: int
    worker: int
    attempt: int
    first: int
    last: int
    start: int
    stop: int
    bytes: int


_COLUMNS = ", ".join(Chunk.__struct_fields__)
_CHUNKS = msgspec.json.Decoder(list[Chunk])
_ENTRIES = msgspec.json.Decoder(Entry)


class Selection:
    """It sees the chunks up to its `mark`, so that paging is not disturbed by new ones."""

    def __init__(self, run: str, only: LogFilter) -> None:
        self._run, self._only = run, only
        self.mark = END_OF_TIME
        self._wanted = "run = :run AND +id <= :mark AND level >= :level"
        if only.workers is not None:
            self._wanted += f" AND worker IN ({_listed(only.workers)})"
        if only.attempt is not None:
            self._wanted += f" AND attempt = {only.attempt:d}"

    def numbered(self, db: sqlite3.Connection, journal: int, after: int, most: int) -> list[Chunk]:
        where = f"journal = {journal} AND last > {after}"
        return self.chunks(db, where, "last", most, "chunks INDEXED BY chunks_by_number")

    def chunks(
        self,
        db: sqlite3.Connection,
        where: str,
        order: str = "",
        most: int = MOST_CHUNKS + 1,
        table: str = "chunks",
    ) -> list[Chunk]:
        chosen = f"SELECT {_COLUMNS} FROM {table} WHERE {where} AND {self._wanted}"
        chosen += f" ORDER BY {order} LIMIT {most}" if order else ""
        found = db.execute(
            f"SELECT json_group_array(json_array({_COLUMNS})) FROM ({chosen})",
            {"run": self._run, "mark": self.mark, "level": self._only.level},
        )
        return _CHUNKS.decode(found.fetchone()[0])

    def entries(
        self, db: sqlite3.Connection, chunks: list[Chunk], since: int = 0, until: int = END_OF_TIME
    ) -> list[Entry]:
        if not chunks:
            return []
        (data,) = db.execute(
            "SELECT CAST(group_concat(lines, char(10)) AS BLOB) FROM chunk_lines"
            f" WHERE id IN ({_listed(chunk.id for chunk in chunks)})"
            " AND (?1 = '%%' OR lines LIKE ?1 OR instr(lines, '\\u00'))",
            (_may_hold(self._only.text),),
        ).fetchone()
        entries = [e for e in _ENTRIES.decode_lines(data or b"") if since <= e.time < until]
        return sorted(self._only.sift(entries))


def _may_hold(text: str) -> str:
    """A LIKE pattern for chunks, unless controls split the text. JSON may spell it otherwise."""
    return f"%{''.join(c if ' ' <= c <= '~' and c not in _ESCAPED else '%' for c in text)}%"


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(f"{number:d}" for number in numbers)
