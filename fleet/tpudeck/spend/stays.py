"""Divide a slice's billed time among the launches that stayed on it. The rest is the slice's own.

A stay lasts from a launch, or from a restart after it had ended, until its ending, through any
recoveries. No moment goes to two launches.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from sqlite3 import Connection

import msgspec

from tpudeck.model.runs import RunRecord
from tpudeck.model.spend import Amount
from tpudeck.spend import ledger
from tpudeck.spend.days import FOREVER, Span, ms
from tpudeck.spend.intervals import POSSIBLE, Interval, within, without
from tpudeck.spend.tariff import Tariff
from tpudeck.store.database import Database
from tpudeck_agent.protocol.wire import Event

_BEGINNINGS = ("restarted", "started", "creating")
_ENDINGS = ("finished", "succeeded", "failed", "stopped")
_SLICES_AT_ONCE = 50  # other work waits for the database meanwhile
_EVENT = msgspec.json.Decoder(Event)


@dataclass
class Stays:
    """One launch's stays, and the part of the ledger that falls within them."""

    launch: RunRecord
    spans: list[Span]  # the last ends at FOREVER while it is live
    billed: list[Interval] = field(default_factory=list)
    running: list[Interval] = field(default_factory=list)  # what it is being billed for now

    @property
    def ended(self) -> float | None:
        end = self.spans[-1][1]
        return None if end == FOREVER else end / 1000


async def read(
    database: Database,
    records: Iterable[RunRecord],
    wanted: Sequence[RunRecord],
    now: int,
    span: Span = (0, FOREVER),
) -> list[Stays]:
    """Return the stays of each wanted launch, billed within the span.

    `records` are all the launches that there are, since another may have taken a slice over.
    """
    by_slice: dict[tuple[str, str], list[RunRecord]] = {_slice_name(r): [] for r in wanted}
    for record in {record.id: record for record in (*records, *wanted)}.values():
        if (name := _slice_name(record)) in by_slice:
            by_slice[name].append(record)

    def divide(some: list[list[RunRecord]], db: Connection) -> list[Stays]:
        with ledger.snapshot(db):
            return [stays for launches in some for stays in _divide(db, launches, span, now)]

    groups, found = list(by_slice.values()), {}
    for at in range(0, len(groups), _SLICES_AT_ONCE):
        for stays in await database.read(partial(divide, groups[at : at + _SLICES_AT_ONCE])):
            found[stays.launch.id] = stays
    return [found[record.id] for record in wanted]


def amount(tariff: Tariff, of_run: Sequence[Stays]) -> Amount:
    """Return what they have cost, which is unknown if the run started and nobody saw its slice."""
    billed = [interval for stays in of_run for interval in stays.billed]
    if not billed and any(stays.launch.status.attempt for stays in of_run):
        return Amount(usd=None, payable_usd=None)
    return tariff.total(billed).amount()


def _divide(db: Connection, launches: list[RunRecord], span: Span, now: int) -> list[Stays]:
    """Divide the time of the slices of one name. Where stays overlap, the newest launch has it."""
    replaced, every = replaced_at(launches), []
    for launch in sorted(launches, key=lambda launch: launch.created)[::-1]:
        spans = _live_spans(launch, timeline(db, launch), _last_seen(db, launch))
        limit = replaced[launch.id]
        every.append(Stays(launch, [(start, min(end, limit)) for start, end in spans]))
    each_stay = [(stays, start, end) for stays in every for start, end in stays.spans]
    project, name = _slice_name(launches[0])
    for interval in within(ledger.of_name(db, project, name, span, now), span):
        taken: list[Span] = []
        for stays, start, end in each_stay:
            if start < interval.end and end > interval.start and _was_on(stays.launch, interval):
                stays.billed += within(without(interval, taken), (start, end))
                taken.append((start, end))
    live = [stays for stays in every if stays.ended is None]
    for interval in ledger.running(db, project, name):
        if holder := next((stays for stays in live if _was_on(stays.launch, interval)), None):
            holder.running.append(interval)
    return every


def _last_seen(db: Connection, launch: RunRecord) -> int:
    """Return when it was last seen. A workload is its slice, so any sighting of that counts."""
    seen = [ms(launch.status.seen)]
    if launch.slice.workload:
        key = *_slice_name(launch), launch.ref.zone, launch.slice.incarnation
        billed = ledger.of_incarnation(db, key).values()
        seen += [interval.end for interval in billed if interval.basis != POSSIBLE]
    return max(seen)


def _live_spans(launch: RunRecord, events: Iterable[Event], seen: int) -> list[Span]:
    """Return when it was live. An ending that no event dates is put where it was last seen."""
    spans, began, ended = [], ms(launch.created), None
    for event in sorted(events, key=lambda event: event.time):
        if _is_ending(event):
            ended = ended or max(ms(event.time), began)
        elif event.kind in _BEGINNINGS and ended:
            spans.append((began, ended))
            began, ended = ms(event.time), None
    # A record lags while nobody looks, but only a restart can take an ending back.
    if not launch.ended and (launch.epoch or not ended):
        return [*spans, (began, FOREVER)]
    return [*spans, (began, ended or max(seen, began))]


def undated(ended: Iterable[RunRecord], db: Connection) -> list[RunRecord]:
    """Return the launches whose last ending is in no event here, and may still be found."""
    found = []
    for launch in ended:
        turns = [e for e in timeline(db, launch) if _is_ending(e) or e.kind in _BEGINNINGS]
        dated = turns and _is_ending(max(turns, key=lambda event: event.time))
        if not dated and not ledger.memo(db, _asked(launch)):
            found.append(launch)
    return found


def stop_asking(launch: RunRecord, db: Connection) -> None:
    """Note that its whole timeline is here. A launch that was replaced has no event for that."""
    ledger.set_memo(db, _asked(launch), 1)


def _asked(launch: RunRecord) -> str:
    return f"timeline of {launch.id} {launch.epoch}"


def _is_ending(event: Event) -> bool:
    if event.by == "cluster":
        return event.id.endswith(".end")
    if event.kind == "budget":
        return event.text.startswith("The run stopped")
    return event.kind in _ENDINGS and not event.text.endswith(". Restarting")


def timeline(db: Connection, launch: RunRecord) -> list[Event]:
    """Return its events as copied so far, less what its leader's clock was ahead."""
    sql = "SELECT total(skew) FROM journals WHERE run = ? AND disk = ? AND worker = 0"
    (ahead,) = db.execute(sql, (launch.id, launch.status.disk)).fetchone()
    rows = db.execute("SELECT event FROM events WHERE run = ? ORDER BY rowid", (launch.id,))
    events = [_EVENT.decode(event) for (event,) in rows]
    return [replace(e, time=e.time - ahead) if ahead and e.by == "gang" else e for e in events]


def replaced_at(launches: Iterable[RunRecord]) -> dict[str, int]:
    """Return, by id, when the next launch came to the same slice, or else FOREVER."""
    replaced = {}
    following: defaultdict[object, int] = defaultdict(lambda: FOREVER)
    for launch in sorted(launches, key=lambda launch: launch.created)[::-1]:
        keys = [launch.ref, launch.slice.lineage or launch.ref]
        replaced[launch.id] = min(following[key] for key in keys)
        following.update(dict.fromkeys(keys, ms(launch.created)))
    return replaced


def of_its_slice(db: Connection, launch: RunRecord, span: Span, now: int) -> list[Interval]:
    """Return all that its slice was billed for in the span, in order, idle time included."""
    with ledger.snapshot(db):
        found = within(ledger.of_name(db, *_slice_name(launch), span, now), span)
    return sorted((each for each in found if _was_on(launch, each)), key=lambda each: each.start)


def _was_on(launch: RunRecord, interval: Interval) -> bool:
    """Return whether the interval is of its slice, in any incarnation, and not of a namesake."""
    slice, recovery = launch.slice, launch.recovery
    lineages = slice.lineage, recovery.lineage if recovery else None
    if interval.lineage in lineages or interval.incarnation == slice.incarnation:
        return True
    # A slice that tpudeck did not create has no lineage until it is first recreated.
    earlier = interval.end <= ms(slice.created or 0)
    return earlier and not (interval.lineage or slice.workload) and interval.zone in slice.zones


def _slice_name(launch: RunRecord) -> tuple[str, str]:
    return launch.ref.project, launch.ref.name
