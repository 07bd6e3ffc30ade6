"""What one look at a slice adds to the ledger."""

from sqlite3 import Connection
from typing import NamedTuple

from tpudeck.model.slices import Slice
from tpudeck.spend import ledger
from tpudeck.spend.days import DAY, ms
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, SEEN, UNWATCHED, Interval, within
from tpudeck.spend.prices import PriceBook, kind_of


class Look(NamedTuple):
    asked: int  # when the cloud was asked
    now: int  # and when its answer is being recorded


class Before(NamedTuple):
    """The previous look at the same incarnation, if it was not ready then."""

    state: str
    seen: int


def sighting(slice: Slice, prices: PriceBook, at: int) -> Interval:
    """Return an empty interval for a slice that was ready at that time."""
    listed = prices.listed(kind_of(slice))
    ref, rate = slice.ref, None if listed is None else format(listed.normalize(), "f")
    who = slice.owner or "", slice.incarnation, slice.lineage or ""
    what = ref.project, ref.zone, slice.hardware, slice.pricing, ref.name
    return Interval(*what, *who, rate, int(prices.tabled), SEEN, at, at, ref.source)


def carries_on(running: Interval, seen: Interval) -> bool:
    """Whether all there is to record is a later end. Days are closed, to keep reading cheap."""
    recent = 0 <= seen.end - running.end <= UNWATCHED and seen.end - running.start < DAY
    return recent and running[:10] == seen[:10]


def extend(db: Connection, project: str, provider: str, since: int, to: int) -> None:
    """Extend a provider's running intervals, as nothing has changed since the look at `since`."""
    db.execute(
        "UPDATE running SET end = :to WHERE project = :project AND end >= :since AND end < :to"
        " AND source || '/' LIKE :provider || '/%'",
        {"project": project, "provider": provider, "since": since, "to": to},
    )


def ready(
    db: Connection,
    running: Interval | None,
    seen: Interval,
    look: Look,
    created: float | None,
    before: Before | None,
) -> None:
    if running and running.incarnation != seen.incarnation:
        if not unready(db, running, look, by=ms(created) if created else None):
            return
        running = None
    if running is None:
        _begin(db, seen, ms(created) if created else seen.start, before)
    elif running := _unless_newer(db, running, look):
        _continue(db, running, seen)


def unready(db: Connection, running: Interval, look: Look, by: int | None = None) -> bool:
    """Close an interval where it was last seen ready. Returns False if this look is out of date."""
    if (last := _unless_newer(db, running, look)) is None:
        return False
    ledger.stop_running(db, last)
    ledger.enter(db, last)
    ledger.enter(db, last.during(last.end, min(look.asked, by or look.asked), POSSIBLE))
    return True


def missed(db: Connection, seen: Interval, created: int) -> None:
    """Note that a slice which was on its way has been preempted, and so may have been ready."""
    ledger.enter(db, seen.during(created, seen.end, POSSIBLE))


def _begin(db: Connection, seen: Interval, created: int, before: Before | None) -> None:
    """Open an interval. No field says when a slice became ready, so its creation may stand in."""
    now = seen.start
    last = max((each.end for each in ledger.of_incarnation(db, seen.key).values()), default=0)
    if before is None:
        ledger.enter(db, seen.during(last or created, now, ESTIMATED))
    elif now - before.seen > UNWATCHED:
        basis = ESTIMATED if before.state in ("queued", "creating") else POSSIBLE
        ledger.enter(db, seen.during(max(before.seen, created), now, basis))
    start = max(now, last)
    ledger.keep_running(db, seen.during(start, start))


def _continue(db: Connection, running: Interval, seen: Interval) -> None:
    now = seen.end
    if running.kind != seen.kind:
        pass  # more or fewer of its hosts are up, so neither price says anything of the other
    elif running.rate is not None and (seen.rate is None or seen.tabled > running.tabled):
        seen = seen._replace(rate=running.rate, tabled=running.tabled)
    elif seen.rate is not None and (running.rate is None or seen.tabled < running.tabled):
        # The first real price is a better guess at the time before it than none, or the table.
        earlier = ledger.of_incarnation(db, seen.key).items()
        old = {id: s for id, s in earlier if s.kind == seen.kind and (s.tabled or s.rate is None)}
        priced = [s._replace(rate=seen.rate, tabled=seen.tabled) for s in (running, *old.values())]
        running = priced.pop(0)
        ledger.rewrite(db, old, priced)
    if carries_on(running, seen):
        return ledger.keep_running(db, running.during(running.start, now))
    for interval in ledger.until([running], now):
        ledger.enter(db, interval)
    return ledger.keep_running(db, seen)


def _unless_newer(db: Connection, running: Interval, look: Look) -> Interval | None:
    """Return None if another watcher has later news. Drop what a clock that ran ahead recorded."""
    if running.end <= look.asked:
        return running
    if running.end <= look.now + UNWATCHED:
        return None
    at, future = look.asked, ledger.of_incarnation(db, running.key, look.asked)
    ledger.rewrite(db, future, within(future.values(), (0, at)))
    return running.during(min(running.start, at), at)
