"""A copy of the database in memory, which stands in for the file while the disk is full."""

import logging
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

from tpudeck.store import schema

log = logging.getLogger(__name__)

_MOST_BYTES = 256 * 2**20  # of a file whose logs are copied too
_LOGS = {"journals", "chunks", "chunk_lines", "pod_logs"}
# All else is either fetched again or, like spend, estimated for any time that nobody watched.
_SAVED_LATER = {"events": "INSERT OR IGNORE", "host_keys": "REPLACE"}


class MemoryCopy:
    """The copy, once loaded. Hold `lock` around every call, as two threads share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded: dict[str, set[tuple[object, ...]]] = {}
        self.lock = threading.Lock()
        self.db: sqlite3.Connection | None = None
        self.problem: str | None = None

    def load(self) -> sqlite3.Connection:
        whole = not self._path.exists() or self._path.stat().st_size <= _MOST_BYTES
        db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        # Sharing the file takes an index beside it, for which there may be no room either.
        for locking in ("NORMAL", "EXCLUSIVE"):
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(self._path)) as file, db:
                file.execute(f"PRAGMA locking_mode = {locking}")
                file.execute("BEGIN")
                db.execute("BEGIN")
                _copy(file, db, set() if whole else _LOGS)
                break
        schema.migrate(db)
        self.db = db
        self._loaded = {table: set(db.execute(f"SELECT * FROM {table}")) for table in _SAVED_LATER}
        self.problem = (
            f"The disk of {self._path.parent} is full. Until it has room, new logs, history and"
            " spend are not kept here, and a run with no bucket is not recovered from a preemption."
        )
        if not whole:
            self.problem += " Only logs that are still on the hosts or in a bucket can be shown."
        log.warning("%s", self.problem)
        return db

    def save_to(self, file: sqlite3.Connection) -> None:
        """Give the file the rows that only this copy has, and that cannot be had again."""
        assert self.db
        for table, verb in _SAVED_LATER.items():
            for row in self.db.execute(f"SELECT * FROM {table}"):
                if row not in self._loaded[table]:
                    file.execute(f"{verb} INTO {table} VALUES ({_slots(len(row))})", row)

    def drop(self) -> None:
        if self.db:
            self.db.close()
        self.db, self.problem, self._loaded = None, None, {}


def _copy(file: sqlite3.Connection, db: sqlite3.Connection, left_out: set[str]) -> None:
    schema.migrate(db, schema.format_of(file))
    for table in [table for table in schema.tables(db) if table not in left_out]:
        rows = file.execute(f"SELECT * FROM {table}")
        db.execute(f"DELETE FROM {table}")
        db.executemany(f"INSERT INTO {table} VALUES ({_slots(len(rows.description))})", rows)


def _slots(count: int) -> str:
    return ", ".join("?" * count)
