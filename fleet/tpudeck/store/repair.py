"""Put a sound database in the place of a damaged one, which is kept beside it."""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from tpudeck.store import copy_rows, schema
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
            if copy_rows.error_code(error) not in _UNREADABLE:
                raise
            return None
        schema.migrate(sound, schema.checked_format(damaged, path) or schema.FORMAT)
        return copy_rows.copy_tables(damaged, sound)


def _describe(sound: sqlite3.Connection, losses: set[str] | None) -> str:
    """Say what was lost, in the user's words."""
    if losses is None:
        return f"None of it could be read. Lost: whatever it held of {', '.join(_HOLDS)}."
    present, lost = copy_rows.tables(sound), {}
    for table in losses - _REBUILT:
        named = ((what, tables[0]) for what, tables in _HOLDS.items() if table in tables)
        what, main = next(named, (f"the table {table}", table))
        any_row = f"SELECT 1 FROM {copy_rows.quoted(main)}"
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
