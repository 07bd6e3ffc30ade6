"""Keep reconciling a watched run with the cloud, as often as events call for."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from tpudeck.agents import events
from tpudeck.agents.watch import RunWatch, refresh
from tpudeck.clock import uptime
from tpudeck.errors import CloudError, DiskFull
from tpudeck.model.runs import RunRecord
from tpudeck.recovery.decide import Step, Wait
from tpudeck.recovery.reconciler import Reconciler
from tpudeck.recovery.world import RealWorld
from tpudeck.run_state import changes
from tpudeck.run_state.changes import End
from tpudeck.services import Services

QUIET_POLL = 15.0
_BUSY_POLL = 0.5
_DISK_FULL = "The keeper's disk is full, so it cannot recover the run. Free some disk space"


class Keeper(Protocol):
    async def after_step(self, watch: RunWatch, record: RunRecord, step: Step) -> None: ...

    def has_given_up(self) -> bool:
        """Whether the next step may delete the slice of a run that was ended unheard."""


@asynccontextmanager
async def following(
    services: Services,
    record: RunRecord,
    *,
    copy_logs: bool = False,
    keeper: Keeper | None = None,
) -> AsyncIterator[RunWatch]:
    """Watch a run and notice its end. Only with a `keeper` is anything changed in the cloud."""
    watch = RunWatch(services, record, copy_logs, patient=keeper is not None).start()
    watch.spawn(_reconcile(services, watch, keeper))
    try:
        yield watch
    finally:
        await watch.close()


async def _reconcile(services: Services, watch: RunWatch, keeper: Keeper | None) -> None:
    def news() -> object:
        return watch.upsets, changes.basis(watch.record), watch.record.slice.state

    acts = keeper is not None
    reconciler = Reconciler(RealWorld(services, acts), watch.record.id, acts)
    last_news, news_at, floor = news(), uptime(), _BUSY_POLL
    while True:
        try:
            record, step = await reconciler.step(watch.busy, bool(keeper and keeper.has_given_up()))
        except (CloudError, DiskFull) as error:  # without its record, nothing may be done
            record, step = watch.record, Wait(str(error), blind=True)
            if isinstance(error, DiskFull) and record.wanted and not record.ended:
                once = f"disk-full.{record.slice.incarnation}"
                await events.note(services, record, "stalled", _DISK_FULL, once=once, by="keeper")
        if keeper:
            await keeper.after_step(watch, record, step)
        # Ask often just after something has happened, and ever more rarely as nothing else does.
        now = uptime()
        floor = 2 * floor if isinstance(step, Wait) and step.blind else _BUSY_POLL
        floor = min(floor, QUIET_POLL)  # a cloud that is failing is asked less, not more
        due = now + min(max((now - news_at) / 5, floor), QUIET_POLL)
        while news() == last_news and uptime() < due:
            await asyncio.sleep(0.05)
        if news() != last_news:
            last_news, news_at = news(), uptime()


async def look_once(services: Services, record: RunRecord) -> RunRecord:
    """Ask the cloud and the workers how a run stands. It may have ended with no keeper looking."""
    record, _ = await Reconciler(RealWorld(services, False), record.id, False).step()
    if not record.ended and not record.recovery:
        record, _ = await refresh(services, record, lambda same: same)
    return record


async def end(services: Services, record: RunRecord, how: End) -> None:
    """End a run at a person's request, unless it has ended already."""
    if not (await services.runs.get(record.id)).ended:
        record = await services.runs.update(record.id, lambda r: changes.ending(r, how))
        await events.note(services, record, how.state, f"The run {how.state}: {how.reason}")
