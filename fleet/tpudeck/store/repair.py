"""Put a sound database in the place of a damaged one, which is kept beside it."""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from tpudeck.errors import TpudeckError
from tpudeck.store import copy_rows, schema
from tpudeck.store.files import leave_note

_COMPANIONS = "-wal", "-shm"
# From SQLite's file format: the header, and the start of a table's page with no rows.
_HEADER_BYTES, _PAGE_SIZE, _PAGE_COUNT, _FORMAT = 100, slice(16, 18), slice(28, 32), slice(60, 64)
_EMPTY_LEAF = b"\x0d\0\0\0\0"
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
_REBUILT = {"books", "sqlite_sequence"}  # by the mending, so nothing is lost with them
# What one table says of another must hold again.
_MENDING = """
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


def salvage(path: Path, certain: bool) -> bool:
    """Nobody else may use the file meanwhile. Unless `certain`, it stays if all of it reads well.

    Returns whether it was replaced. If this is cut short, the next use of the file starts again.
    """
    for leftover in path.parent.glob(".salvage-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".salvage-", dir=path.parent) as folder:
        draft = Path(folder, "sound")
        draft.touch(0o600)
        with closing(sqlite3.connect(draft)) as sound:
            losses = _fill(sound, path, Path(folder))
            lost = _in_words(sound, losses)
        if not (certain or losses):
            return False
        kept = _keep(path)
        schema.tables_file(path).unlink(missing_ok=True)
        os.replace(draft, path)
    leave_note(path.parent, _account(path, kept, lost))
    return True


def _fill(sound: sqlite3.Connection, path: Path, scratch: Path) -> set[str]:
    """Returns the tables that were not read whole."""
    with closing(_readable(path, scratch)) as damaged:
        found = 0 if schema.has_senseless_format(damaged) else schema.format_of(damaged)
        if found > schema.FORMAT:
            raise TpudeckError(f"{path} was written by a newer tpudeck. Upgrade this one.")
        schema.migrate(sound, found or schema.FORMAT)
        sound.execute("CREATE TEMP TABLE counters (name, seq)")
        losses = set(copy_rows.add_missing_tables(damaged, sound))
        losses |= {
            t for t in copy_rows.tables(sound) if not copy_rows.copy_table(damaged, sound, t)
        }
    schema.migrate(sound)
    sound.executescript(_MENDING)
    return losses


def _in_words(sound: sqlite3.Connection, losses: set[str]) -> list[str]:
    present, lost = copy_rows.tables(sound), {}
    for table in losses - _REBUILT:
        named = ((what, tables[0]) for what, tables in _HOLDS.items() if table in tables)
        what, main = next(named, (f"the table {table}", table))
        left = (
            main in present and sound.execute(f"SELECT 1 FROM {copy_rows.quoted(main)}").fetchone()
        )
        lost[what] = "some" if left else "all"
    return [f"{share} of {what}" for what, share in sorted(lost.items())]


def _readable(path: Path, scratch: Path) -> sqlite3.Connection:
    """The file itself; or a copy with a new header, or a new first page; or else nothing."""
    with suppress(sqlite3.DatabaseError):
        return _leniently(path)
    copy = Path(shutil.copyfile(path, scratch / "copy"))
    with suppress(FileNotFoundError):
        shutil.copyfile(f"{path}-wal", f"{copy}-wal")
    with copy.open("r+b") as file:
        file.write(header := _header(scratch / "model"))
    with suppress(sqlite3.DatabaseError):
        return _leniently(copy)
    with suppress(sqlite3.DatabaseError, FileNotFoundError, msgspec.DecodeError):
        listed = msgspec.json.decode(schema.tables_file(path).read_bytes(), type=schema.Tables)
        _list_again(copy, header, listed)
        return _leniently(copy)
    return sqlite3.connect(":memory:")


def _list_again(copy: Path, header: bytes, tables: schema.Tables) -> None:
    with copy.open("r+b") as file:
        file.write(header + _EMPTY_LEAF + header[_PAGE_SIZE] + b"\0")
    rows = [(name, name, page, sql) for name, page, sql in tables.rows]
    with closing(sqlite3.connect(copy)) as db, db:
        db.execute("PRAGMA writable_schema = ON")
        db.execute(f"PRAGMA user_version = {tables.format}")
        db.executemany("INSERT INTO sqlite_master VALUES ('table', ?, ?, ?, ?)", rows)


def _leniently(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)
    try:
        db.execute("PRAGMA writable_schema = ON")  # which lets it read a file that is cut short
        db.execute("PRAGMA cell_size_check = ON")
        db.execute("BEGIN")
        schema.format_of(db)
        db.execute("SELECT * FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError:
        db.close()
        raise
    return db


def _header(model: Path) -> bytes:
    """That of a file like ours, which leaves its length and its format unsaid."""
    with closing(sqlite3.connect(model)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE anything (at_all)")
    header = bytearray(model.read_bytes()[:_HEADER_BYTES])
    header[_PAGE_COUNT] = header[_FORMAT] = bytes(4)
    return bytes(header)


def _keep(path: Path) -> Path:
    """The name is never vacant, or another process could start an empty database there."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    kept = path.with_name(f"{path.name}.damaged-{stamp}-{os.urandom(2).hex()}")
    try:
        os.link(path, kept)
    except OSError:  # a file system without links
        shutil.copy(path, kept)
    for ending in _COMPANIONS:
        with suppress(FileNotFoundError):
            os.replace(f"{path}{ending}", f"{kept}{ending}")
    return kept


def _account(path: Path, kept: Path, lost: list[str]) -> str:
    outcome = f"Lost: {', '.join(lost)}." if lost else "Nothing was lost."
    return (
        f"{path} was damaged, and has been rebuilt from what could be read. {outcome}"
        f" No run depends on it. The damaged file is kept as {kept.name}; delete it when you like."
    )
