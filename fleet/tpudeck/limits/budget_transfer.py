"""Carry a budget over to the slice that a person has made in the place of its own.

The ended run stays the new slice's run. Its hosts are given it as stopped, so they start nothing,
and keep the cap until the next launch takes it over.
"""

import asyncio
from functools import partial

from tpudeck import clock
from tpudeck.agents import bucket_status
from tpudeck.agents.delivery import deliver, equip
from tpudeck.model.runs import RunRecord
from tpudeck.run_state import budgets, status
from tpudeck.services import Services
from tpudeck.store.runs import RunStore

_COMES_WITHIN = 600.0  # seconds after the old slice's end, within which the new one is asked for
_STARTUP_PATIENCE = 120.0


async def promise(
    store: RunStore, record: RunRecord, lineage: str, rates: dict[str, float]
) -> RunRecord:
    """Record that the next slice of this lineage has the cap. Call it once the old one is gone."""
    change = partial(budgets.owed, lineage=lineage, rates=rates, now=clock.now())
    return await store.update(record.id, change)


def is_owed(record: RunRecord) -> bool:
    """Whether new hosts are on their way, or here, that have not been given the cap."""
    if not (record.budget and record.budget.owed_to and record.ended) or record.deleting:
        return False
    if record.slice.state == "deleting":
        return clock.now() - record.budget.since < _COMES_WITHIN
    return not record.slice.dead


async def hand_over(services: Services, record: RunRecord, patience: float) -> RunRecord:
    """Make the new slice the run's, and give its hosts the cap if they are ready for it."""
    seen = await services.inventory.get(record.ref)
    record = await services.runs.update(record.id, lambda stored: budgets.moved(stored, seen))
    if not is_owed(record) or record.slice.state != "ready":
        return record
    if not await _came_from_the_bucket(services.runs, record) and services.runs.can_ssh(record):
        await _send(services, record, patience)
    return await services.runs.update(record.id, budgets.given)


async def _came_from_the_bucket(store: RunStore, record: RunRecord) -> bool:
    """Wait for the hosts to help themselves. Two installs of the agent at once break each other."""
    deadline = clock.uptime() + _STARTUP_PATIENCE
    while record.bucket and clock.uptime() < deadline:
        if status.on_the_run(record, await bucket_status.read(store, record)):
            return True
        await asyncio.sleep(1)
    return False


async def _send(services: Services, record: RunRecord, patience: float) -> None:
    async with services.runs.acting_on(record.ref):  # a command and the keeper may both try
        if record.id == (await services.runs.on(record.slice) or record).id:
            # A host that has a run is taken to have its code, and a stopped run brings none.
            await equip(services, record.slice, record.code, patience)
            await deliver(services, record, range(record.slice.hosts), patience)
