"""A run that tpudeck's agents supervise."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tpudeck.agents import run_views
from tpudeck.agents.log_copy import catch_up
from tpudeck.agents.watch import RunWatch
from tpudeck.errors import TpudeckError
from tpudeck.logs import metrics
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.model.views import Metric, RunView
from tpudeck.recovery.loop import following
from tpudeck.runs import control
from tpudeck.runs.handle import Copying
from tpudeck.services import Services


def run_view(record: RunRecord) -> RunView:
    return run_views.run_view(record, record.slice)


class SupervisedRun:
    def __init__(self, services: Services, record: RunRecord) -> None:
        self._services, self.record = services, record
        self.slice_now: Slice | None = record.slice
        self._watch: RunWatch | None = None
        self.id, self.name, self.workers = record.id, record.ref.name, record.slice.hosts

    async def explained(self) -> RunView:
        return run_view(self.record)

    async def wait(self, say: Say) -> RunView:
        return run_view(await control.wait(self._services, self.record, say))

    async def restart(self, say: Say) -> RunView:
        return run_view(await control.restart(self._services, self.record, say))

    async def kill(self) -> RunView:
        return run_view(await control.kill(self._services, self.record))

    async def catch_up(self, last: int | None = None) -> list[TpudeckError]:
        record = self._watch.record if self._watch else self.record
        return await catch_up(self._services, record, last=last)

    @asynccontextmanager
    async def copying(self) -> AsyncIterator[Copying]:
        async with following(self._services, self.record, copy_logs=True) as self._watch:
            yield self._watch

    async def metrics(self, whole: set[object]) -> list[Metric]:
        record = self.record
        if not record.ended or (record.id, record.epoch) not in whole:
            missed = await self.catch_up()
            if record.ended and not missed:
                whole.add((record.id, record.epoch))
        return await metrics.read(self._services.archive, record)
