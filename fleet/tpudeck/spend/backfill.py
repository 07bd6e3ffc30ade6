"""Charge for time that nobody saw, where a run's own timeline shows that its slice was at work.

A run that deletes its slice while the laptop is closed would otherwise seem to have cost nothing.
"""

from collections.abc import Collection
from functools import partial
from sqlite3 import Connection

from tpudeck.agents.log_copy import catch_up
from tpudeck.model.runs import RunRecord
from tpudeck.services import Services
from tpudeck.spend import charges, days, ledger, runs
from tpudeck.spend.days import Span, ms
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, Stretch, overlay
from tpudeck.spend.prices import kind_of

_LIVE = ("queued", "creating", "ready", "repairing")


async def review(services: Services, projects: Collection[str]) -> None:
    """Each run is reviewed once, when the incarnation that it was on is over."""
    records = [record for record in await services.runs.all() if record.ref.project in projects]
    done = dict(await services.database.query("SELECT name, value FROM spend_memos"))
    spans = runs.tenures(records)
    if not (due := [record for record in records if done.get(_memo(record)) is None]):
        return
    stocks = [await services.inventory.remembered(project) for project in projects]
    live = {k.slice.ref for stock in stocks for k in stock.known if k.slice.state in _LIVE}
    for record in due:
        if record.ref not in live and not record.recovery:
            await _review(services, record, spans[record.id])


async def _review(services: Services, record: RunRecord, span: Span) -> None:
    database, prices = services.database, services.prices
    known = await database.read(lambda db: runs.stretches(db, record, span, days.now()))
    doubtful = [stretch for stretch in known if stretch.basis == POSSIBLE]
    if not known and services.runs.can_ssh(record):  # it came out of the queue, and went, unseen
        seen = charges.sighting(
            record.slice, prices.listed(kind_of(record.slice)), prices.tabled, 0
        )
        doubtful = [seen.during(span[0], min(span[1], days.now()))]
    arrived_unseen = not known or (record.slice.queued_resource and known == doubtful)
    proven = []
    if doubtful:
        if await catch_up(services, record, over_ssh=False, last=1):
            return  # its bucket did not answer
        times = [ms(e.time) for e in await runs.events(services, record) if e.by == "gang"]
        for stretch in doubtful:
            if within := [at for at in times if stretch.start < at <= stretch.end]:
                start = min(within) if arrived_unseen else stretch.start
                proven.append(stretch.during(start, max(within), ESTIMATED))
    await database.write(partial(_enter, proven, _memo(record)))


def _enter(proven: list[Stretch], memo: str, db: Connection) -> None:
    for stretch in proven:
        old = ledger.of_life(db, stretch.life, stretch.start)
        ledger.rewrite(db, old, overlay([*old.values(), stretch]))
    ledger.set_memo(db, memo, 1)


def _memo(record: RunRecord) -> str:
    return f"reviewed {record.id} {record.slice.incarnation}"
