"""What a keeper does, for a slice that has no live run, so that its bill has an end."""

import asyncio
import logging
from collections.abc import Awaitable

from tpudeck.agents import events, orders
from tpudeck.cloud.polling import poll
from tpudeck.errors import TpudeckError
from tpudeck.limits import budget_transfer
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import STORE_LABEL, Slice
from tpudeck.services import Services
from tpudeck.store.runs import RunStore

log = logging.getLogger(__name__)

_EVERY = 10.0


async def is_needed(services: Services) -> bool:
    return bool(await _owed(services.runs) or await _waiting_groups(services))


async def attend(services: Services) -> None:
    """Give new hosts the caps owed to them, and withdraw overdue groups, until cancelled."""
    while True:
        try:
            duties: list[Awaitable[object]] = [
                *(
                    budget_transfer.hand_over(services, record, 0)
                    for record in await _owed(services.runs)
                ),
                *(_withdraw(services, group) for group in await _waiting_groups(services)),
            ]
            for outcome in await asyncio.gather(*duties, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome
        except Exception as error:  # it is tried again
            log.warning("%s", error, exc_info=not isinstance(error, TpudeckError))
        await asyncio.sleep(_EVERY)


def has_no_deadline(slice: Slice) -> bool:
    """Whether it waits in line as a group, for which Google itself would try for ever."""
    waiting = slice.state == "queued" or slice.ending == "expired"
    return waiting and slice.has_parts and slice.queued_resource is not None


async def _owed(store: RunStore) -> list[RunRecord]:
    latest = (await store.latest()).values()
    return [r for r in latest if budget_transfer.is_owed(r) and store.is_own(r.bucket)]


async def _waiting_groups(services: Services) -> list[Slice]:
    """Return those that were queued for this store, and that no run is waiting for."""
    stores = {orders.store_label(services.runs, b) for b in (None, *services.runs.own_buckets())}
    return [
        slice
        for project in await services.database.query("SELECT DISTINCT project FROM slices")
        for known in (await services.inventory.remembered(project[0])).known
        if has_no_deadline(slice := known.slice) and slice.labels.get(STORE_LABEL) in stores
        if (run := await services.runs.on(slice)) is None or run.ended
    ]


async def _withdraw(services: Services, group: Slice) -> None:
    seen = await services.inventory.get(group.ref)
    if seen and seen.incarnation == group.incarnation and seen.ending == "expired":
        provider = services.providers.of(seen.ref)
        if operation := await provider.delete(seen):
            await poll(lambda: provider.finished(operation))
        text = "The request was withdrawn, as no capacity came within --max-wait"
        await events.note_for_slice(services, seen.ref, "deleted", text)
        await services.inventory.get(seen.ref)
