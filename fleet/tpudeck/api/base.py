"""What every family of methods starts from: the services, and what a name means."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tpudeck.api.logs import Logs
from tpudeck.config.settings import Settings
from tpudeck.errors import NotFound
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.model.views import (
    SliceView,
)
from tpudeck.overview.stream import SnapshotStream
from tpudeck.runs import lookup
from tpudeck.runs.handle import RunHandle
from tpudeck.runs.supervised import SupervisedRun
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Status

if TYPE_CHECKING:
    pass

# A name means whichever slice has it. A view means that very slice, and never a later namesake.
Target = str | SliceView


class Base:
    def __init__(self, settings: Settings | None, zone: str | None, read_only: bool) -> None:
        self.settings = dataclasses.replace(settings or Settings.load(), read_only=read_only)
        self.zone, self.read_only = zone, read_only
        self._services = Services(self.settings)
        self.log_desk = Logs(self._services, self._logged)
        self._monitors: set[SnapshotStream] = set()

    async def _find(self, target: Target, gone_too: bool = False) -> lookup.Entry:
        if isinstance(target, str):
            return await lookup.find(
                self._services, self.settings.require_project(), target, self.zone, gone_too
            )
        return await lookup.find_again(self._services, target, gone_too)

    async def _named(self, name: str) -> Slice:
        return (await self._find(name)).slice

    async def _logged(self, target: Target) -> RunHandle:
        if isinstance(target, SliceView) and target.run:  # needs no answer from the cloud
            if target.slice.workload:
                return self._scheduled(lookup.Entry(target.slice, exists=target.exists))
            return SupervisedRun(self._services, await self._services.runs.get(target.run.id))
        entry = await self._find(target, gone_too=True)
        if entry.slice.workload:
            return self._scheduled(entry)
        return SupervisedRun(self._services, entry.applied_to(_record_of(entry)))

    async def _run(self, target: Target, gone_too: bool = True) -> RunHandle:
        entry = await self._find(target, gone_too)
        if entry.slice.workload:
            return self._scheduled(entry)
        entry, answers = await lookup.ask_agents(self._services, entry)
        for answer in answers.values():  # or an earlier run's outcome would be given for theirs
            if isinstance(answer, Status) and answer.run_id:
                self._services.runs.require_readable(answer.run_id)
        return SupervisedRun(self._services, _record_of(entry))

    def _scheduled(self, entry: lookup.Entry) -> RunHandle:
        from tpudeck.runs.scheduled import ScheduledRun

        return ScheduledRun(self._services, entry.slice, entry.exists)

    async def _current(self, entry: lookup.Entry) -> RunRecord | None:
        return (await lookup.ask_agents(self._services, entry))[0].record

    @contextmanager
    def _changing(self) -> Iterator[None]:
        def stir() -> None:
            for monitor in self._monitors:
                monitor.stir()

        self._services.settings.require_writable()
        stir()
        try:
            yield
        finally:
            stir()


def _record_of(entry: lookup.Entry) -> RunRecord:
    if entry.record is None:
        name = entry.slice.ref.name
        raise NotFound(f"{name} has no run from tpudeck. Start one: tpudeck run {name} 'COMMAND'")
    return entry.record
