"""The database's formats, and the way from each to the next."""

import sqlite3
from contextlib import suppress
from pathlib import Path

import msgspec

from tpudeck.errors import TpudeckError
from tpudeck.store.files import write_private

# The Nth file takes the database to format N. Add files; never edit a released one.
_MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
FORMAT = len(_MIGRATIONS)


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def has_senseless_format(db: sqlite3.Connection) -> bool:
    """One that no tpudeck wrote. Both are read at once, as another process may be migrating."""
    number, is_used = db.execute(
        "SELECT user_version, EXISTS (SELECT 1 FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    return not is_used <= number < 256


def migrate(db: sqlite3.Connection, to: int = FORMAT) -> None:
    for script in _MIGRATIONS[format_of(db) : to]:
        for statement in script.read_text().split(";"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {to}")


class Tables(msgspec.Struct):
    """A copy of the database's own list of its tables, without which none could be found."""

    format: int  # the database's
    rows: list[tuple[str, int, str]]  # name, first page and definition


def tables_file(database: Path) -> Path:
    return database.with_suffix(".tables")


def keep_tables(db: sqlite3.Connection, database: Path) -> None:
    """They stay where they are until the next migration."""
    rows = db.execute("SELECT name, rootpage, sql FROM sqlite_master WHERE type = 'table'")
    with suppress(TpudeckError):  # a full disk should not keep the database from being read
        write_private(tables_file(database), msgspec.json.encode(Tables(FORMAT, rows.fetchall())))
