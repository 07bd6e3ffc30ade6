"""Lay a balance out in lines: by slice, run, project or day."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from sqlite3 import Connection

from tpudeck.model.runs import RunRecord
from tpudeck.model.spend import Amount, CostItem, Line, Period, total
from tpudeck.services import Services
from tpudeck.spend import runs
from tpudeck.spend.balance import Balance
from tpudeck.spend.days import FOREVER, HOUR, Span
from tpudeck.spend.tariff import Tally

NO_RUN = "(no run)"
_RUNS_AT_ONCE = 50


def by_slice(items: Sequence[CostItem]) -> Iterator[Line]:
    for item in items:
        about = {"project": item.project, "zone": item.zone, "accelerator": item.accelerator}
        about |= {"pricing": item.pricing, "owner": item.owner}
        amount = Amount(
            *(item.hours, item.usd, item.payable_usd),
            *(item.estimated_usd, item.possible_usd, item.unpriced_hours),
        )
        yield Line(item.name, about, amount, item.usd_per_hour)


def by_project(balance: Balance) -> Iterator[Line]:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    slices, rates = defaultdict(set), defaultdict(list)
    for (project, zone, _, _, name, _), tally in balance.accounts.items():
        tallies[project].add(tally)
        slices[project].add((zone, name))
    for stretch in balance.running:
        rates[stretch.project].append(balance.charge(stretch).rate)
    for name, tally in tallies.items():
        yield Line(name, {"slices": str(len(slices[name]))}, tally.amount(), total(rates[name]))


async def by_run(services: Services, balance: Balance) -> list[Line]:
    """The time that belongs to no run gets a line too, so that the lines add up."""
    records = await services.runs.all()
    names = {(account[0], account[4]) for account in balance.accounts}
    places = {(account[0], account[1], account[4]) for account in balance.accounts}
    spans = runs.tenures(records)
    live = {stretch.life: balance.charge(stretch).rate for stretch in balance.running}
    rest, lines = whole(balance), []

    def clipped(record: RunRecord) -> Span:
        start, end = spans[record.id]
        return max(start, balance.span[0]), min(end, balance.span[1])

    def add_lines(some: list[RunRecord], db: Connection) -> None:
        for record in some:
            ref, slice = record.ref, record.slice
            billed = runs.stretches(db, record, clipped(record), balance.now)
            tally = runs.total(
                balance.tariff, (s for s in billed if (s.project, s.zone, s.name) in places)
            )
            life = ref.project, ref.name, ref.zone, slice.incarnation
            rate = live.pop(life, Decimal(0)) if spans[record.id][1] > balance.now else Decimal(0)
            if tally.time or rate != 0:
                rest.add(tally, -1)
                about = {"slice": ref.name, "owner": record.owner, "state": record.status.state}
                lines.append(Line(record.name, about | {"run": record.id}, tally.amount(), rate))

    wanted = [r for r in records if (r.ref.project, r.ref.name) in names]
    wanted = [record for record in wanted if (span := clipped(record))[0] < span[1]]
    for at in range(0, len(wanted), _RUNS_AT_ONCE):
        await services.database.read(partial(add_lines, wanted[at : at + _RUNS_AT_ONCE]))
    if rest.time > 0:
        about = dict.fromkeys(("slice", "owner", "state", "run"), "")
        lines.append(Line(NO_RUN, about, rest.amount(), total(live.values())))
    return lines


def whole(balance: Balance) -> Tally:
    tally = Tally()
    for each in balance.accounts.values():
        tally.add(each)
    return tally


def series(balance: Balance, hourly: bool) -> Iterator[tuple[str, Amount]]:
    """From the period's start, or for all time from the first spend, up to now."""
    calendar, spent = balance.tariff.calendar, (at for at, t in balance.slots.items() if t.time)
    at = balance.span[0] or min(spent, default=calendar.day(balance.now)[1])
    while at < min(balance.now + 1, balance.span[1]):
        day, _, end = calendar.day(at)
        label = calendar.minute(at) if hourly else day.isoformat()
        yield label, balance.slots.get(at, Tally()).amount()
        at = at + HOUR if hourly else end


def forecast(balance: Balance, period: Period) -> Iterator[tuple[str, Amount]]:
    """The whole hours that are left of today, or days of this month."""
    if period not in ("today", "month"):
        return
    ahead, slots = balance.ahead(period), defaultdict[int, Tally](Tally)
    for (*_, at), tally in ahead.slots.items():
        slots[at].add(tally)
    rest = replace(balance, slots=slots, now=FOREVER)
    yield from list(series(rest, ahead.hourly))[len(list(series(balance, ahead.hourly))) :]
