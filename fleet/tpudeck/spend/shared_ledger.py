"""A shared ledger, one page a project and a UTC day, and how it merges with ours."""

from collections import defaultdict
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from sqlite3 import Connection

from msgspec import Struct, field

from tpudeck.spend import ledger
from tpudeck.spend.days import Span
from tpudeck.spend.intervals import POSSIBLE, SEEN, UNWATCHED, Interval, overlay, within, without

FORMAT = 2  # the first had no source in its intervals


class Page(Struct, frozen=True):
    format: int
    watched: list[Span]  # when the keeper saw the whole project
    intervals: list[Interval] = field(name="stretches")


def write(db: Connection, project: str, day: Span) -> Page:
    """Return a deployed keeper's page. Call it within a transaction."""
    every = [*_closed(db, project, day).values(), *ledger.running(db, project)]
    in_order = sorted(within(every, day), key=lambda each: (each.key, each.start))
    return Page(FORMAT, ledger.watched(db, project, day), in_order)


def of_this_machine(db: Connection, project: str, day: Span) -> Page:
    """Return its page, without its doubts, which another machine may not have."""
    charged = [each for each in write(db, project, day).intervals if each.basis != POSSIBLE]
    return Page(FORMAT, [], charged)


def merge_teammates(db: Connection, project: str, day: Span, page: Page) -> None:
    """Take up what it adds. Its estimates yield to a keeper's watch, and to a stop that we saw."""
    watched, offered = ledger.watched(db, project, day), []
    running = ledger.running(db, project)
    for interval in page.intervals:
        known = watched if interval.keepers_watch else []
        if interval.basis != SEEN:
            ours = [*ledger.of_incarnation(db, interval.key).values()]
            ours += [each for each in running if each.key == interval.key]
            spans = sorted(each.span for each in ours if each.basis != POSSIBLE)
            known = [*known, *((one[1], other[0]) for one, other in pairwise(spans))]
        offered += without(interval, known)
    merge(db, project, day, Page(page.format, [], offered))


def merge(db: Connection, project: str, day: Span, page: Page) -> None:
    """Where the keeper was watching, its account replaces ours, so that teammates agree.

    Elsewhere the better known of the two is kept. Merging a page again changes nothing.
    """
    watched = [(max(a, day[0]), min(b, day[1])) for a, b in page.watched]
    watched = [(start, end) for start, end in watched if start < end]
    theirs: defaultdict[object, list[Interval]] = defaultdict(list)
    for interval in within(page.intervals, day):
        if interval.project == project and _is_sound(interval):
            theirs[interval.key].append(interval)
    old = _closed(db, project, day)
    ours: defaultdict[object, list[Interval]] = defaultdict(list)
    for running in ledger.running(db, project):
        if (cut := max((s.end for s in theirs.get(running.key, ())), default=0)) > running.start:
            ledger.keep_running(db, running.during(cut, max(cut, running.end)))
            ours[running.key].append(running.during(running.start, min(cut, running.end)))
    for interval in old.values():
        ours[interval.key].append(interval)
    merged = []
    for key in theirs | ours:
        kept = []
        for interval in ours[key]:
            # A slice can come and go between two of the keeper's looks.
            short = interval.start > day[0] and interval.end - interval.start <= UNWATCHED
            missed = (short and interval.basis != POSSIBLE) or not interval.keepers_watch
            missed = missed and key not in theirs
            kept += without(interval, () if missed else watched)
        merged += overlay([*theirs.get(key, ()), *kept])
    ledger.rewrite(db, old, merged)
    for span in watched:
        ledger.add_watched(db, project, span)


def _closed(db: Connection, project: str, day: Span) -> ledger.Rows:
    return ledger.select(db, "+project = ? AND end > ? AND start < ?", project, *day)


def _is_sound(interval: Interval) -> bool:
    """Check its values, since whoever can write to the bucket can write anything."""
    try:
        priced = interval.rate is None or 0 <= Decimal(interval.rate) < 10**9
    except InvalidOperation:
        return False
    return priced and POSSIBLE <= interval.basis <= SEEN and interval.tabled in (0, 1)
