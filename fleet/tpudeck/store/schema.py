"""The database's formats, and the way from each to the next."""

import sqlite3
from pathlib import Path

# The Nth file takes the database to format N. Add files; never edit a released one.
_MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
FORMAT = len(_MIGRATIONS)


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection, to: int = FORMAT) -> None:
    for script in _MIGRATIONS[format_of(db) : to]:
        for statement in script.read_text().split(";"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {to}")
