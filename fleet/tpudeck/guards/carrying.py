"""Carry a budget over to the slice that a person has made in the place of its own.

The ended run stays the new slice's run. Its hosts are given it as stopped, so they start nothing,
and keep the cap until the next launch takes it over.
"""

from msgspec.structs import replace

from tpudeck import clock
from tpudeck.keeper.changes import with_sighting
from tpudeck.model.allowance import Allowance
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.runs.delivery import deliver, equip
from tpudeck.services import Services

_COMES_WITHIN = 600.0  # seconds after the old slice's end, within which the new one is asked for


async def promise(
    services: Services, record: RunRecord, lineage: str, rates: dict[str, float]
) -> RunRecord:
    """Record that the next slice of this lineage has the cap. Call it once the old one is gone."""
    now = clock.now()

    def change(record: RunRecord) -> RunRecord:
        assert record.allowance
        budget, spent = record.allowance.budget, record.allowance.spent
        allowance = Allowance(budget, rates, spent, spent, now, now, owed_to=lineage)
        return replace(record, allowance=allowance, stopped=True, deleting=False, leftover=False)

    return await services.runs.update(record.id, change)


def is_owed(record: RunRecord) -> bool:
    """Whether new hosts are on their way, or here, that have not been given the cap."""
    if not (record.allowance and record.allowance.owed_to and record.ended) or record.deleting:
        return False
    if record.slice.state == "deleting":
        return clock.now() - record.allowance.since < _COMES_WITHIN
    return not record.slice.dead


async def hand_over(services: Services, record: RunRecord, patience: float) -> RunRecord:
    """Make the new slice the run's, and give its hosts the cap if they are ready for it."""
    seen = await services.inventory.get(record.ref)
    record = await services.runs.update(record.id, lambda stored: _moved(stored, seen))
    if not is_owed(record) or record.slice.state != "ready":
        return record
    if services.is_direct(record):
        await equip(services, record.slice, record.code, patience)  # a host with a run has its code
        await deliver(services, record, range(record.slice.hosts), patience)
    return await services.runs.update(record.id, _given)


def _moved(record: RunRecord, seen: Slice | None) -> RunRecord:
    owed_to = record.allowance.owed_to if record.allowance else ""
    if seen and not record.belongs_on(seen) and seen.lineage == owed_to:
        disk, status = record.status.disk, replace(record.status, serial=0, disk="")
        return replace(
            record, slice=seen, status=status, dead_disk=disk, peers=(), replaces=(), claim=None
        )
    return with_sighting(record, seen)


def _given(record: RunRecord) -> RunRecord:
    return replace(record, allowance=record.allowance and replace(record.allowance, owed_to=""))
