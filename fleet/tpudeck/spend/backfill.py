"""Charge for time that nobody saw, where a run's timeline or a dated preemption proves it.

A run that deletes its slice while the laptop is closed would otherwise seem to have cost nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from sqlite3 import Connection

from tpudeck.cloud.providers import Providers
from tpudeck.errors import CloudError
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.spend import charges, days, ledger, stays
from tpudeck.spend.days import ms
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, Interval, overlay
from tpudeck.spend.prices import PriceBook
from tpudeck.store.database import Database
from tpudeck.store.runs import RunStore

_LIVE = ("queued", "creating", "ready", "repairing")
_WORTH_ASKING = 5_000  # milliseconds; a keeper that was awake leaves less, and is in a hurry
_PATIENCE = 10.0


async def review(
    database: Database,
    prices: PriceBook,
    runs: RunStore,
    project: str,
    listed: Iterable[Slice],
    copy_timeline: Callable[[RunRecord], Awaitable[bool]],
) -> None:
    """Review each launch once, when the incarnation that it was on is over.

    `copy_timeline` brings a launch's timeline into the archive, and returns whether it could.
    """
    launches = [record for record in await runs.all() if record.ref.project == project]
    done = dict(await database.query("SELECT name, value FROM spend_memos"))
    live, replaced = {s.ref for s in listed if s.state in _LIVE}, stays.replaced_at(launches)
    for launch in launches:
        if _reviewed(launch) in done or launch.ref in live or launch.recovery:
            continue
        now, span = days.now(), (ms(launch.created), replaced[launch.id])
        known = await database.read(partial(stays.of_its_slice, launch=launch, span=span, now=now))
        doubtful = [interval for interval in known if interval.basis == POSSIBLE]
        if not known and runs.can_ssh(launch):  # it came out of the queue, and went, unseen
            seen = charges.sighting(launch.slice, prices, 0)
            doubtful = [seen.during(span[0], min(span[1], now))]
        arrived_unseen = not known or bool(launch.slice.queued_resource and known == doubtful)
        if not doubtful or await copy_timeline(launch):
            await database.write(partial(_enter_proven, launch, doubtful, arrived_unseen))


def _enter_proven(
    launch: RunRecord, doubtful: list[Interval], arrived_unseen: bool, db: Connection
) -> None:
    times = [ms(event.time) for event in stays.timeline(db, launch) if event.by == "gang"]
    for interval in doubtful:
        if inside := [at for at in times if interval.start < at <= interval.end]:
            start = min(inside) if arrived_unseen else interval.start
            old = ledger.of_incarnation(db, interval.key, start)
            proven = interval.during(start, max(inside), ESTIMATED)
            ledger.rewrite(db, old, overlay([*old.values(), proven]))
    ledger.set_memo(db, _reviewed(launch), 1)


def _reviewed(launch: RunRecord) -> str:
    return f"reviewed {launch.id} {launch.slice.incarnation}"


async def to_preemption(database: Database, providers: Providers, slice: Slice) -> bool:
    """Charge a slice that has ended for the time up to its preemption, and for none after it.

    Returns whether that leaves no doubt. The cloud is asked once about each ending.
    """
    ref = slice.ref

    def unasked(db: Connection) -> Interval | None:
        rows = ledger.of_incarnation(db, (ref.project, ref.name, ref.zone, slice.incarnation))
        last = max(rows.values(), key=lambda each: each.end, default=None)
        doubtful = last and last.basis == POSSIBLE and last.end - last.start > _WORTH_ASKING
        return last if last and doubtful and not ledger.memo(db, _asked(last)) else None

    if (doubtful := await database.read(unasked)) is None:
        return False
    at = None
    with suppress(CloudError, TimeoutError):  # not everyone may read the cloud's logs
        async with asyncio.timeout(_PATIENCE):
            # A slice is still listed as ready for a moment after Google has begun to take it.
            since = max(doubtful.start / 1000 - 60, slice.created or 0)
            at = await providers.of_hosts(ref).preempted_at(slice, since)
    return await database.write(partial(_enter_preemption, slice, doubtful, at))


def _enter_preemption(slice: Slice, doubtful: Interval, at: float | None, db: Connection) -> bool:
    rows = ledger.of_incarnation(db, doubtful.key)
    # When it left a queue unseen is still in doubt, however well its end is known.
    known = at is not None and (len(rows) > 1 or not slice.queued_resource)
    end = doubtful.end if at is None else min(ms(at), doubtful.end)
    settled = doubtful.during(doubtful.start, end, ESTIMATED if known else POSSIBLE)
    if old := {id: interval for id, interval in rows.items() if interval == doubtful}:
        ledger.rewrite(db, old, [settled] if settled.start < end else [])
    ledger.set_memo(db, _asked(settled), 1)
    return known


def _asked(doubtful: Interval) -> str:
    return f"asked about {doubtful.incarnation} {doubtful.start}"
