"""The stretches of time for which slices were ready, which is when Google bills them.

A slice that is ready has one running stretch, which every watcher extends; the rest are closed. No
two of an incarnation overlap, so nothing is counted twice, however many watch.
"""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from tpudeck.spend.days import FOREVER, Span
from tpudeck.spend.intervals import ESTIMATED, SEEN, UNWATCHED, Life, Stretch, without

COLUMNS = ", ".join(Stretch._fields)
_VALUES = ", ".join("?" * len(Stretch._fields))
_OF_LIFE = "project = ? AND name = ? AND zone = ? AND incarnation = ?"
_VOIDS_KEPT = 50_000

Rows = dict[int, Stretch]  # by id


def select(db: Connection, where: str, *values: object) -> Rows:
    rows = db.execute(f"SELECT id, {COLUMNS} FROM stretches WHERE {where}", values)
    return {row[0]: Stretch._make(row[1:]) for row in rows}


def of_life(db: Connection, life: Life, after: int = -1) -> Rows:
    """The closed stretches of that incarnation that end after that time."""
    return select(db, f"{_OF_LIFE} AND end > ?", *life, after)


def last_end(db: Connection, of: Stretch, after: int = -1) -> int | None:
    return max((stretch.end for stretch in of_life(db, of.life, after).values()), default=None)


def of_name(db: Connection, project: str, name: str, span: Span, now: int) -> list[Stretch]:
    """Closed or running, in whichever zones."""
    closed = select(db, "project = ? AND name = ? AND end > ? AND start < ?", project, name, *span)
    return [*closed.values(), *until(running(db, project, name), now)]


def running(db: Connection, project: str, name: str | None = None) -> list[Stretch]:
    named = "AND name = :name" if name else ""
    rows = db.execute(
        f"SELECT {COLUMNS} FROM running WHERE project = :project {named}",
        {"project": project, "name": name},
    )
    return list(map(Stretch._make, rows))


def until(stretches: Iterable[Stretch], now: int) -> Iterator[Stretch]:
    """Running stretches, taken to have lasted until now."""
    for stretch in stretches:
        if now - stretch.end > UNWATCHED:
            yield stretch
            yield stretch.during(stretch.end, now, ESTIMATED)
        else:
            yield stretch.during(stretch.start, max(now, stretch.end))


def keep_running(db: Connection, stretch: Stretch) -> None:
    db.execute(f"REPLACE INTO running VALUES ({_VALUES})", stretch)


def stop_running(db: Connection, stretch: Stretch) -> None:
    db.execute(f"DELETE FROM running WHERE {_OF_LIFE}", stretch.life)


def enter(db: Connection, stretch: Stretch) -> None:
    """Add whatever of it is not yet accounted for."""
    if stretch.start >= stretch.end:
        return
    taken = [other.span for other in of_life(db, stretch.life, stretch.start).values()]
    long = stretch.end - stretch.start > UNWATCHED
    if long and stretch.basis != SEEN and stretch.in_keepers_sight:
        taken += watched(db, stretch.project, stretch.span)
    rewrite(db, {}, without(stretch, taken))


def rewrite(db: Connection, old: Rows, new: Iterable[Stretch]) -> None:
    """Put the new in place of the old. Rows that are in both stay as they are."""
    wanted = dict.fromkeys(new)
    if void := [(id,) for id, stretch in old.items() if stretch not in wanted]:
        db.executemany("INSERT INTO voided SELECT NULL, * FROM stretches WHERE id = ?", void)
        db.executemany("DELETE FROM stretches WHERE id = ?", void)
        db.execute("DELETE FROM voided WHERE serial <= ?", (marks(db)[1] - _VOIDS_KEPT,))
    present = set(old.values())
    added = [stretch for stretch in wanted if stretch not in present]
    db.executemany(f"INSERT INTO stretches VALUES (NULL, {_VALUES})", added)


def marks(db: Connection) -> tuple[int, int]:
    """How many rows have ever been added, and how many voided."""
    counts = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    return counts.get("stretches", 0), counts.get("voided", 0)


def is_used(db: Connection) -> bool:
    return bool(marks(db)[0] or db.execute("SELECT 1 FROM running").fetchone())


def voided_since(db: Connection, added: int, voided: int) -> list[Stretch] | None:
    """Those that stood at these marks and are now void. None if that is too long ago to say."""
    if marks(db)[1] - voided > _VOIDS_KEPT:
        return None
    rows = db.execute(f"SELECT {COLUMNS} FROM voided WHERE serial > ? AND id <= ?", (voided, added))
    return list(map(Stretch._make, rows))


def watched(db: Connection, project: str, span: Span = (0, FOREVER)) -> list[Span]:
    """When a deployed keeper saw the whole project, and its account leaves nothing to guess."""
    return db.execute(
        "SELECT max(start, :from), min(end, :to) FROM watched"
        " WHERE project = :project AND end > :from AND start < :to ORDER BY start",
        {"project": project, "from": span[0], "to": span[1]},
    ).fetchall()


def add_watched(db: Connection, project: str, span: Span) -> None:
    touching = "FROM watched WHERE project = ? AND end >= ? AND start <= ?"
    spans = [span, *db.execute(f"SELECT start, end {touching}", (project, *span))]
    db.execute(f"DELETE {touching}", (project, *span))
    joined = min(start for start, _ in spans), max(end for _, end in spans)
    db.execute("INSERT INTO watched VALUES (?, ?, ?)", (project, *joined))


def memo(db: Connection, name: str) -> int:
    row = db.execute("SELECT value FROM spend_memos WHERE name = ?", (name,)).fetchone()
    return int(row[0]) if row else 0


def set_memo(db: Connection, name: str, value: int) -> None:
    db.execute("REPLACE INTO spend_memos VALUES (?, ?)", (name, value))
