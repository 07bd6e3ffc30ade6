"""Copy every readable row of a damaged database into a sound one."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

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


def tables(db: sqlite3.Connection) -> list[str]:
    """List the tables, with SQLite's counters last, as copying the others moves them."""
    listed = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name LIKE 'sqlite%'"
    return [name for (name,) in db.execute(listed)]


def copy_tables(damaged: sqlite3.Connection, sound: sqlite3.Connection) -> set[str]:
    """Copy every table, whether a migration makes it or not. Return those not read whole."""
    ours, lost = tables(sound), set()
    for name, sql in damaged.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
        if name not in ours and not str(name).startswith("sqlite_"):
            try:
                sound.execute(sql)
            except (sqlite3.DatabaseError, TypeError):
                lost.add(str(name))
    return lost | {table for table in tables(sound) if not _copy_table(damaged, sound, table)}


def error_code(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 if the error has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _copy_table(damaged: sqlite3.Connection, sound: sqlite3.Connection, table: str) -> bool:
    """Copy the readable rows, and return whether that was all of them."""
    names = [name for (name,) in sound.execute("SELECT name FROM pragma_table_info(?)", (table,))]
    # Brackets, since SQLite takes a quoted name that is no column's for a string.
    columns = [f"[{name}]" for name in names]
    if numbered := _has_rowid(sound, table):
        names, columns = ["rowid", *names], ["rowid", *columns]
    checked = [at for at, name in enumerate(names) if name in _JSON_COLUMNS.get(table, ())]
    target = "temp.counters" if table == "sqlite_sequence" else quoted(table)
    insert = f"INSERT INTO {target} ({', '.join(columns)}) VALUES ({', '.join('?' * len(names))})"
    select = f"SELECT {', '.join(columns)} FROM {quoted(table)} NOT INDEXED"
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
        db.execute(f"SELECT rowid FROM {quoted(table)} LIMIT 0")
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
