"""A shared ledger, one page a project and a UTC day, and how it merges with ours."""

from collections import defaultdict
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from sqlite3 import Connection

from msgspec import Struct

from tpudeck.spend import ledger
from tpudeck.spend.days import Span
from tpudeck.spend.intervals import POSSIBLE, SEEN, UNWATCHED, Stretch, overlay, without

FORMAT = 2  # the first had no source in its stretches


class Page(Struct, frozen=True):
    format: int
    watched: list[Span]  # when the keeper saw the whole project
    stretches: list[Stretch]


def write(db: Connection, project: str, day: Span) -> Page:
    """Call it within a transaction."""
    every = [*_closed(db, project, day).values(), *ledger.running(db, project)]
    return Page(FORMAT, ledger.watched(db, project, day), _within(every, day))


def of_this_machine(db: Connection, project: str, day: Span) -> Page:
    """Return its page, without its doubts, which another machine may not have."""
    charged = [each for each in write(db, project, day).stretches if each.basis != POSSIBLE]
    return Page(FORMAT, [], charged)


def merge_a_teammates(db: Connection, project: str, day: Span, page: Page) -> None:
    """Take up what it adds. Its estimates yield to a keeper's watch, and to a stop that we saw."""
    watched, offered = ledger.watched(db, project, day), []
    running = ledger.running(db, project)
    for stretch in page.stretches:
        known = watched if stretch.in_keepers_sight else []
        if stretch.basis != SEEN:
            ours = [*ledger.of_life(db, stretch.life).values()]
            ours += [each for each in running if each.life == stretch.life]
            spans = sorted(each.span for each in ours if each.basis != POSSIBLE)
            known = [*known, *((one[1], other[0]) for one, other in pairwise(spans))]
        offered += without(stretch, known)
    merge(db, project, day, Page(page.format, [], offered))


def merge(db: Connection, project: str, day: Span, page: Page) -> None:
    """Where the keeper was watching, its account replaces ours, so that teammates agree.

    Elsewhere the better known of the two is kept. Merging a page again changes nothing.
    """
    watched = [(max(a, day[0]), min(b, day[1])) for a, b in page.watched]
    watched = [(start, end) for start, end in watched if start < end]
    theirs: defaultdict[object, list[Stretch]] = defaultdict(list)
    for stretch in _within(page.stretches, day):
        if stretch.project == project and _is_sound(stretch):
            theirs[stretch.life].append(stretch)
    old = _closed(db, project, day)
    ours: defaultdict[object, list[Stretch]] = defaultdict(list)
    for running in ledger.running(db, project):
        if (cut := max((s.end for s in theirs.get(running.life, ())), default=0)) > running.start:
            ledger.keep_running(db, running.during(cut, max(cut, running.end)))
            ours[running.life].append(running.during(running.start, min(cut, running.end)))
    for stretch in old.values():
        ours[stretch.life].append(stretch)
    merged = []
    for life in theirs | ours:
        kept = []
        for stretch in ours[life]:
            # A slice can come and go between two of the keeper's looks.
            brief = stretch.start > day[0] and stretch.end - stretch.start <= UNWATCHED
            missed = (brief and stretch.basis != POSSIBLE) or not stretch.in_keepers_sight
            missed = missed and life not in theirs
            kept += without(stretch, () if missed else watched)
        merged += overlay([*theirs.get(life, ()), *kept])
    ledger.rewrite(db, old, merged)
    for span in watched:
        ledger.add_watched(db, project, span)


def _closed(db: Connection, project: str, day: Span) -> ledger.Rows:
    return ledger.select(db, "+project = ? AND end > ? AND start < ?", project, *day)


def _within(stretches: list[Stretch], day: Span) -> list[Stretch]:
    cut = (s.during(max(s.start, day[0]), min(s.end, day[1])) for s in stretches)
    return sorted((s for s in cut if s.start < s.end), key=lambda s: (s.life, s.start))


def _is_sound(stretch: Stretch) -> bool:
    """Whoever can write to the bucket can write anything."""
    try:
        priced = stretch.rate is None or 0 <= Decimal(stretch.rate) < 10**9
    except InvalidOperation:
        return False
    return priced and POSSIBLE <= stretch.basis <= SEEN and stretch.tabled in (0, 1)
