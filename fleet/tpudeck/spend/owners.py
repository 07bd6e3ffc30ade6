"""Lay a balance out by owner: a run's time is its launcher's, and idle time the slice's owner's."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from sqlite3 import Connection

from tpudeck.agents.bucket_logs import fetch, fetch_events
from tpudeck.errors import CloudError
from tpudeck.model.runs import RunRecord
from tpudeck.model.spend import Line, total
from tpudeck.services import Services
from tpudeck.spend import runs
from tpudeck.spend.balance import Balance
from tpudeck.spend.days import FOREVER, Span, ms
from tpudeck.spend.tariff import Tally
from tpudeck_agent.protocol.wire import Event

NOBODY = "(no owner)"
_BEGINNINGS = ("restarted", "started", "creating")
_ENDINGS = ("finished", "succeeded", "failed", "stopped")


async def fetch_endings(services: Services, projects: Collection[str]) -> None:
    """Copy from its bucket when each run on another's slice ended, unless that is known."""
    for record in await services.runs.all():
        a_guest = record.ref.project in projects and record.owner != record.slice.owner
        if a_guest and record.bucket and record.ended:
            known = await services.archive.events(record.id)
            if not any(map(_is_ending, known)):
                with suppress(CloudError):
                    await fetch(services, record, logs=False)
                    await fetch_events(services, record)


async def by_owner(services: Services, balance: Balance) -> list[Line]:
    """All of a slice starts as its owner's, and each run's time is moved, so the lines add up."""
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    slices: defaultdict[str, set[object]] = defaultdict(set)
    for account, tally in balance.accounts.items():
        tallies[account[5]].add(tally)
        slices[account[5]].add((*account[:2], account[4]))
    paying = {stretch.life: stretch.owner for stretch in balance.running}

    def move(record: RunRecord, span: Span, db: Connection) -> None:
        for stretch in runs.stretches(db, record, span, balance.now):
            if stretch.owner != record.owner and stretch[:6] in balance.accounts:
                tally = runs.total(balance.tariff, [stretch])
                tallies[stretch.owner].add(tally, -1)
                tallies[record.owner].add(tally)
                slices[record.owner].add((stretch.project, stretch.zone, stretch.name))

    records = await services.runs.all()
    tenures, owners = runs.tenures(records), defaultdict(set)
    for account in balance.accounts:
        owners[account[0], account[4]].add(account[5])
    for record in records:
        ref, (start, end) = record.ref, tenures[record.id]
        start, end = max(start, balance.span[0]), min(end, balance.span[1])
        on_anothers = owners[ref.project, ref.name] - {record.owner}
        if not (record.owner and on_anothers and start < end) or record.spec.only_watches:
            continue
        for began, ended in live_spans(record, await runs.events(services, record)):
            span = max(began, start), min(ended, end)
            await services.database.read(partial(move, record, span))
            life = ref.project, ref.name, ref.zone, record.slice.incarnation
            if span[1] > balance.now and life in paying:
                paying[life] = record.owner

    rates: defaultdict[str, list[Decimal | None]] = defaultdict(list)
    for stretch in balance.running:
        rates[paying[stretch.life]].append(balance.charge(stretch).rate)
    return [
        Line(name or NOBODY, {"slices": str(len(slices[name]))}, spent.amount(), total(rates[name]))
        for name in dict.fromkeys([*tallies, *rates])
        if (spent := tallies[name]).time or spent.possible or rates[name]
    ]


def live_spans(record: RunRecord, events: Iterable[Event]) -> list[Span]:
    """Return when the run was live: from its launch, and from each restart, until it ended."""
    spans, began, ended = [], ms(record.created), None
    for event in sorted(events, key=lambda event: event.time):
        if _is_ending(event):
            ended = ended or ms(event.time)
        elif event.kind in _BEGINNINGS and ended:
            spans.append((began, ended))
            began, ended = ms(event.time), None
    if not record.ended:
        return [*spans, (began, FOREVER)]
    return [*spans, (began, ended or max(ms(record.status.seen), began))]


def _is_ending(event: Event) -> bool:
    return event.kind in _ENDINGS and not event.text.endswith(". Restarting")
