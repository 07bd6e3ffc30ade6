"""Settle the time between the last look at a slice and a preemption that the cloud dates."""

import asyncio
from contextlib import suppress
from functools import partial
from sqlite3 import Connection

from tpudeck.errors import CloudError
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.spend import ledger
from tpudeck.spend.days import ms
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, Stretch

_WORTH_ASKING = 5_000  # milliseconds; a keeper that was awake leaves less, and is in a hurry
_PATIENCE = 10.0


async def settle(services: Services, slice: Slice) -> bool:
    """Charge a slice that has ended for the time up to its preemption, and for none after it.

    Returns whether that leaves no doubt. The cloud is asked once about each ending.
    """
    ref, database = slice.ref, services.database
    life = ref.project, ref.name, ref.zone, slice.incarnation

    def unasked(db: Connection) -> Stretch | None:
        last = max(ledger.of_life(db, life).values(), key=lambda each: each.end, default=None)
        doubtful = last and last.basis == POSSIBLE and last.end - last.start > _WORTH_ASKING
        return last if last and doubtful and not ledger.memo(db, _memo(last)) else None

    if (doubtful := await database.read(unasked)) is None:
        return False
    at = None
    with suppress(CloudError, TimeoutError):  # not everyone may read the cloud's logs
        async with asyncio.timeout(_PATIENCE):
            # A slice is still listed as ready for a moment after Google has begun to take it.
            since = max(doubtful.start / 1000 - 60, slice.created or 0)
            at = await services.providers.of_hosts(ref).preempted_at(slice, since)
    return await database.write(partial(_enter, slice, doubtful, None if at is None else ms(at)))


def _enter(slice: Slice, doubtful: Stretch, ended: int | None, db: Connection) -> bool:
    rows = ledger.of_life(db, doubtful.life)
    # When it left a queue unseen is still in doubt, however well its end is known.
    known = ended is not None and (len(rows) > 1 or not slice.queued_resource)
    end = doubtful.end if ended is None else min(ended, doubtful.end)
    settled = doubtful.during(doubtful.start, end, ESTIMATED if known else POSSIBLE)
    if old := {id: stretch for id, stretch in rows.items() if stretch == doubtful}:
        ledger.rewrite(db, old, [settled] if settled.start < end else [])
    ledger.set_memo(db, _memo(settled), 1)
    return known


def _memo(doubtful: Stretch) -> str:
    return f"asked about {doubtful.incarnation} {doubtful.start}"
