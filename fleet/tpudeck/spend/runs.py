"""What runs have cost. A run has its slice from its launch until the next run's, or the end."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from sqlite3 import Connection

from tpudeck.logs.archive import Source
from tpudeck.model.runs import RunRecord
from tpudeck.services import Services
from tpudeck.spend import days, ledger
from tpudeck.spend.days import FOREVER, Span, ms
from tpudeck.spend.intervals import Stretch
from tpudeck.spend.tariff import Tally, Tariff
from tpudeck_agent.protocol.wire import Event


async def billed(services: Services, record: RunRecord) -> list[Stretch]:
    others = [other for other in await services.runs.all() if other.id != record.id]
    span = tenures([record, *others])[record.id]
    return await services.database.read(lambda db: stretches(db, record, span, days.now()))


async def events(services: Services, record: RunRecord) -> list[Event]:
    """Return the run's timeline as copied so far, less what its leader's clock was ahead."""
    journal = await services.archive.journal(Source(record.id, record.status.disk, 0))
    ahead = journal.skew or 0.0
    return [
        replace(event, time=event.time - ahead) if event.by == "gang" else event
        for event in await services.archive.events(record.id)
    ]


def tenures(records: Iterable[RunRecord]) -> dict[str, Span]:
    """By run: from its launch until the next on the same slice."""
    spans = {}
    following: defaultdict[object, int] = defaultdict(lambda: FOREVER)
    for record in sorted(records, key=lambda record: -record.created):
        keys = [record.ref, record.slice.lineage or record.ref]
        spans[record.id] = ms(record.created), min(following[key] for key in keys)
        following.update(dict.fromkeys(keys, ms(record.created)))
    return spans


def stretches(db: Connection, record: RunRecord, span: Span, now: int) -> list[Stretch]:
    """Those of its slice, cut to the span."""
    slice, ref = record.slice, record.ref
    lineages = {slice.lineage, record.recovery.lineage if record.recovery else None}

    def is_its(stretch: Stretch) -> bool:
        if stretch.lineage in lineages or stretch.incarnation == slice.incarnation:
            return True
        # A slice that tpudeck did not create has no lineage until it is first recreated.
        earlier = stretch.end <= ms(slice.created or 0)
        return earlier and not stretch.lineage and stretch.zone in slice.zones

    db.execute("BEGIN")  # a stretch that closes meanwhile is then seen once, on one side
    with db:
        found = filter(is_its, ledger.of_name(db, ref.project, ref.name, span, now))
    cut = (each.during(max(each.start, span[0]), min(each.end, span[1])) for each in found)
    return sorted((each for each in cut if each.start < each.end), key=lambda each: each.start)


def total(tariff: Tariff, billed: Iterable[Stretch]) -> Tally:
    tally = Tally()
    for stretch in billed:
        tariff.add(tally, stretch, stretch.span)
    return tally
