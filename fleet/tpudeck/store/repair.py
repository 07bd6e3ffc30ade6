"""Put a sound database in the place of a damaged one, which is kept beside it."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from tpudeck.store import schema
from tpudeck.store.files import leave_note

# The codes with which SQLite gives up on a file's contents. Any other may pass, as a lock does.
_UNREADABLE = 0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
# The user's words for tables, of which the first holds the thing itself. Others go by name.
_HOLDS = {
    "the last known slices": ("slices",),
    "host keys": ("host_keys",),
    "prices": ("prices", "price_failure"),
    "history": ("events",),
    "copied logs": ("chunks", "chunk_lines", "journals", "lines"),
    "past spend": ("stretches", "running", "watched", "billed", "voided", "spend_memos"),
    "past workloads": ("workloads",),
    "the record of copied pod logs": ("pod_logs",),
}
_REBUILT = {"books", "sqlite_sequence"}  # by _RECONCILE, so nothing is lost with them
# What one table says of another must hold again.
_RECONCILE = """
DELETE FROM chunks WHERE id NOT IN (SELECT id FROM chunk_lines);
DELETE FROM chunk_lines WHERE id NOT IN (SELECT id FROM chunks);
INSERT INTO journals (id, run, disk, worker, copied, head)
SELECT journal, run, 'lost-' || journal, worker, max(last), max(last) FROM chunks
WHERE journal NOT IN (SELECT id FROM journals) GROUP BY journal;
-- Events and the team's spend are fetched again, as having them twice changes nothing.
UPDATE journals SET copied = 0, head = 0 WHERE worker < 0;
DELETE FROM spend_memos WHERE name LIKE 'gs://%';
-- A leap in the count of voided rows makes every process sum the ledger afresh.
DELETE FROM books;
INSERT INTO counters SELECT * FROM sqlite_sequence;
INSERT INTO counters VALUES ('voided', 0);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence
SELECT name, max(seq) + 1000000 * (name = 'voided') FROM counters
WHERE typeof(seq) = 'integer' GROUP BY name;
"""
Row = tuple[Any, ...]

_LAST_ROWID = 2**62
# SQLite checks the shape of its pages, and not what a long value holds.
_JSON_COLUMNS = {
    "slices": {"slice"},
    "prices": {"rates"},
    "events": {"event"},
    "books": {"book"},
    "chunk_lines": {"lines"},
    "workloads": {"slice", "news"},
    "pod_logs": {"place"},
}
_JSON = msgspec.json.Decoder()


def repair(path: Path, certain: bool) -> bool:
    """Replace the file by a copy of the rows that SQLite can read, and return whether it did.

    Unless it is `certain` to be damaged, it stays if all of it reads well. Nobody else may use it
    meanwhile. If this is cut short, the next use of the file starts again.
    """
    for leftover in path.parent.glob(".salvage-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".salvage-", dir=path.parent) as folder:
        draft = Path(folder, "sound")
        draft.touch(0o600)
        with closing(sqlite3.connect(draft)) as sound:
            losses = _copy_readable(path, sound)
            if losses == set() and not certain:
                return False
            schema.migrate(sound)
            sound.executescript(_RECONCILE)
            outcome = _describe(sound, losses)
        kept = _keep(path)
        os.replace(draft, path)
    leave_note(
        path.parent,
        f"{path} was damaged, and has been rebuilt. {outcome} No run depends on it."
        f" The damaged file is kept as {kept.name}; delete it when you like.",
    )
    return True


def _copy_readable(path: Path, sound: sqlite3.Connection) -> set[str] | None:
    """Return the tables that were not read whole, or None if SQLite cannot open the file."""
    sound.execute("CREATE TEMP TABLE counters (name, seq)")
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as damaged:
        try:
            damaged.execute("PRAGMA writable_schema = ON")  # which lets it read a file cut short
            damaged.execute("PRAGMA cell_size_check = ON")
            damaged.execute("BEGIN")
            damaged.execute("SELECT * FROM sqlite_master").fetchall()
        except sqlite3.DatabaseError as error:
            if schema.error_code(error) not in _UNREADABLE:
                raise
            return None
        schema.migrate(sound, schema.checked_format(damaged, path) or schema.FORMAT)
        return _copy_tables(damaged, sound)


def _describe(sound: sqlite3.Connection, losses: set[str] | None) -> str:
    """Say what was lost, in the user's words."""
    if losses is None:
        return f"None of it could be read. Lost: whatever it held of {', '.join(_HOLDS)}."
    present, lost = schema.tables(sound), {}
    for table in losses - _REBUILT:
        named = ((what, tables[0]) for what, tables in _HOLDS.items() if table in tables)
        what, main = next(named, (f"the table {table}", table))
        any_row = f"SELECT 1 FROM {_quoted(main)}"
        lost[what] = "some" if main in present and sound.execute(any_row).fetchone() else "all"
    listed = ", ".join(f"{share} of {what}" for what, share in sorted(lost.items()))
    return f"Lost: {listed}." if lost else "Every row that SQLite found in it was copied."


def _keep(path: Path) -> Path:
    """Link the file aside. Were it moved, another process could start an empty one there."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    kept = path.with_name(f"{path.name}.damaged-{stamp}-{os.urandom(2).hex()}")
    try:
        os.link(path, kept)
    except OSError:  # a file system without links
        shutil.copy(path, kept)
    for ending in "-wal", "-shm":
        with suppress(FileNotFoundError):
            os.replace(f"{path}{ending}", f"{kept}{ending}")
    return kept


def _copy_tables(damaged: sqlite3.Connection, sound: sqlite3.Connection) -> set[str]:
    """Copy every table, whether a migration makes it or not. Return those not read whole."""
    ours, lost = schema.tables(sound), set()
    for name, sql in damaged.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
        if name not in ours and not str(name).startswith("sqlite_"):
            try:
                sound.execute(sql)
            except (sqlite3.DatabaseError, TypeError):
                lost.add(str(name))
    return lost | {
        table for table in schema.tables(sound) if not _copy_table(damaged, sound, table)
    }


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _copy_table(damaged: sqlite3.Connection, sound: sqlite3.Connection, table: str) -> bool:
    """Copy the readable rows, and return whether that was all of them."""
    names = [name for (name,) in sound.execute("SELECT name FROM pragma_table_info(?)", (table,))]
    # Brackets, since SQLite takes a quoted name that is no column's for a string.
    columns = [f"[{name}]" for name in names]
    if numbered := _has_rowid(sound, table):
        names, columns = ["rowid", *names], ["rowid", *columns]
    checked = [at for at, name in enumerate(names) if name in _JSON_COLUMNS.get(table, ())]
    target = "temp.counters" if table == "sqlite_sequence" else _quoted(table)
    insert = f"INSERT INTO {target} ({', '.join(columns)}) VALUES ({', '.join('?' * len(names))})"
    select = f"SELECT {', '.join(columns)} FROM {_quoted(table)} NOT INDEXED"
    whole = True
    for row in _rows(damaged, select) if numbered else _rows_until_damage(damaged, select):
        if row and all(_is_json(row[at]) for at in checked):
            with suppress(sqlite3.IntegrityError):
                sound.execute(insert, row)
                continue
        whole = False
    return whole


def _has_rowid(db: sqlite3.Connection, table: str) -> bool:
    try:
        db.execute(f"SELECT rowid FROM {_quoted(table)} LIMIT 0")
    except sqlite3.OperationalError:
        return False
    return True


def _rows_until_damage(db: sqlite3.Connection, select: str) -> Iterator[Row | None]:
    try:
        yield from db.execute(select)
    except (sqlite3.DatabaseError, UnicodeError):
        yield None


def _is_json(value: object) -> bool:
    try:
        return not isinstance(value, str | bytes) or bool(_JSON.decode_lines(value))
    except (ValueError, msgspec.DecodeError):
        return False


def _rows(db: sqlite3.Connection, select: str) -> Iterator[Row | None]:
    """Yield the readable rows, and None for each range that cannot be read.

    Each row is asked for alone, since a cursor reads ahead and so fails one row too soon.
    """

    def nearest(where: str, rowid: int) -> Row | None:
        row: Row | None = db.execute(f"{select} WHERE {where} LIMIT 1", (rowid,)).fetchone()
        found_again = not row or db.execute(f"{select} WHERE rowid = ?", row[:1]).fetchone()
        if not found_again:  # following a damaged rowid would pass over sound rows
            raise sqlite3.DatabaseError("a row is out of order")
        return row

    done, step = 0, 1
    while done + step < _LAST_ROWID:
        try:
            row = nearest("rowid >= ? ORDER BY rowid", done + step)
            if row and row[0] < done + step:
                raise sqlite3.DatabaseError("a row is out of order")
        except (sqlite3.DatabaseError, UnicodeError):
            if step == 1:
                yield None
            step += 1 + step // 32
            continue
        if step > 1:  # go back for what the last step passed over
            edge = done + step
            with suppress(sqlite3.DatabaseError, UnicodeError):
                while (back := nearest("rowid < ? ORDER BY rowid DESC", edge)) and (
                    done < back[0] < edge
                ):
                    yield back
                    edge = back[0]
        if row is None:
            return
        yield row
        done, step = row[0], 1
