"""Write a journal's records into the database, many to a row.

A row for each line would cost more than everything else that is done to it. The newest lines may be
stored before older ones, which leaves a hole for later batches to fill.
"""

import itertools
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from tpudeck.logs.levels import levels
from tpudeck.model.host_clocks import SECOND, corrected
from tpudeck.model.log_entries import Entry
from tpudeck_agent.protocol.journal import Record

SPAN = 5 * SECOND  # no chunk lasts longer, which bounds the search for those around a moment
_MOST_LINES = 256
_MOST_CHARS = 64 * 1024
_ENCODER = msgspec.json.Encoder()


class Journal(NamedTuple):
    """How far one journal has been copied."""

    id: int = 0
    run: str = ""
    worker: int = 0
    copied: int = 0  # every record up to this one is here
    head: int = 0  # the newest that is here
    skew: float | None = None
    in_traceback: bool = False
    copier: str | None = None  # the process that keeps copying it
    claimed: float = 0.0  # when that one last stored a batch


JOURNALS = f"SELECT {', '.join(Journal._fields)} FROM journals"


def store(db: sqlite3.Connection, journal: Journal, records: Sequence[Record]) -> bool:
    """Store the records that are not here yet. Return whether they end inside a traceback."""
    in_traceback = False
    for missing in _missing(db, journal, records):
        after, until = _time_bounds(db, journal, missing[0][0], missing[-1][0])
        times = corrected([record[1] for record in missing], journal.skew or 0.0, after, until)
        follows_on = missing[0][0] == journal.head + 1
        graded, in_traceback = levels(missing, journal.in_traceback and follows_on)
        entries = [
            Entry(at, journal.worker, number, attempt, stream, level, text)
            for at, level, (number, _, attempt, stream, text) in zip(
                times, graded, missing, strict=True
            )
        ]
        for chunk in _cut(entries):
            _insert(db, journal, chunk)
    return in_traceback if records[-1][0] > journal.head else journal.in_traceback


def unbroken_until(db: sqlite3.Connection, journal: int, copied: int) -> int:
    """Return the last number of the chunks that follow on from `copied` with no hole."""
    for first, last in db.execute(
        "SELECT first, last FROM chunks WHERE journal = ? AND last > ? ORDER BY last",
        (journal, copied),
    ):
        if first > copied + 1:
            break
        copied = last
    return copied


def _missing(
    db: sqlite3.Connection, journal: Journal, records: Sequence[Record]
) -> Iterator[list[Record]]:
    rest = [record for record in records if record[0] > journal.copied]
    while rest:
        here = db.execute(
            "SELECT first, last FROM chunks WHERE journal = ? AND last >= ? ORDER BY last LIMIT 1",
            (journal.id, rest[0][0]),
        ).fetchone()
        if here is None:
            yield rest
            return
        if before := [record for record in rest if record[0] < here[0]]:
            yield before
        rest = [record for record in rest if record[0] > here[1]]


def _time_bounds(
    db: sqlite3.Connection, journal: Journal, first: int, last: int
) -> tuple[int, int]:
    """Return the times that these lines go between, leaving a microsecond for each to come."""
    before, beyond = db.execute(
        "SELECT (SELECT stop + max(:first - max(last, :copied) - 1, 0) FROM chunks"
        "  WHERE journal = :journal AND last < :first ORDER BY last DESC LIMIT 1),"
        " (SELECT start - (first - :last) FROM chunks"
        "  WHERE journal = :journal AND last > :last ORDER BY last LIMIT 1)",
        {"journal": journal.id, "copied": journal.copied, "first": first, "last": last},
    ).fetchone()
    return before or 0, beyond or round(time.time() * SECOND)


def _cut(entries: list[Entry]) -> Iterator[list[Entry]]:
    cuts, chars, first = [0], 0, entries[0]
    for at, entry in enumerate(entries):
        full = at - cuts[-1] >= _MOST_LINES or chars >= _MOST_CHARS
        if full or entry.attempt != first.attempt or entry.time - first.time > SPAN:
            cuts.append(at)
            chars, first = 0, entry
        chars += len(entry.text)
    return (entries[start:stop] for start, stop in itertools.pairwise([*cuts, len(entries)]))


def _insert(db: sqlite3.Connection, journal: Journal, chunk: list[Entry]) -> None:
    data, first, last = _encode(chunk), chunk[0], chunk[-1]
    whose = journal.run, journal.id, journal.worker, first.attempt
    extent = first.number, last.number, first.time, last.time
    content = max(entry.level for entry in chunk), len(chunk), len(data)
    row = db.execute(f"INSERT INTO chunks VALUES (NULL{', ?' * 11})", (*whose, *extent, *content))
    db.execute("INSERT INTO chunk_lines VALUES (?, CAST(? AS TEXT))", (row.lastrowid, data))


def _encode(chunk: list[Entry]) -> bytes:
    try:
        return _ENCODER.encode_lines(chunk)
    except UnicodeEncodeError:  # half of a surrogate pair, as in a file name that is not UTF-8
        return _ENCODER.encode_lines(
            msgspec.structs.replace(entry, text=entry.text.encode(errors="replace").decode())
            for entry in chunk
        )
