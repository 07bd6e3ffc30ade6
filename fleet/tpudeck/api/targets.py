"""Work out which slice or run a name, an id or a view means."""

from tpudeck.errors import CloudError, NotFound
from tpudeck.model.runs import Run, RunRecord
from tpudeck.model.views import SliceView
from tpudeck.runs import catalogue, lookup
from tpudeck.runs.handle import RunHandle
from tpudeck.runs.lookup import Entry
from tpudeck.runs.past import PastRun
from tpudeck.runs.supervised import SupervisedRun
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Status

# A name means whichever slice has it. A view means that very slice, and never a later namesake.
Target = str | SliceView


class Targets:
    def __init__(self, services: Services, zone: str | None) -> None:
        self._services, self._zone = services, zone

    async def slice(self, target: Target, gone_too: bool = False) -> Entry:
        """Find a slice. With `gone_too`, a deleted one is found by the record of its last run."""
        try:
            return await self._slice(target, gone_too)
        except NotFound:
            if run := await self.stored_run(target):
                last = run.latest.ref.name
                raise NotFound(f"{target} is a run. Name its slice, {last}, instead.") from None
            raise

    async def stored_run(self, target: Target | None) -> Run | None:
        """Return the run that a name means, if it means one of those that are known here."""
        return await catalogue.named(self._services, target) if isinstance(target, str) else None

    async def run_or_slice(self, target: Target, gone_too: bool = True) -> Run | Entry:
        if run := await self.stored_run(target):
            return run
        try:
            return await self._slice(target, gone_too)
        except NotFound:
            if run := await self.stored_run(target):  # the listing has led to a teammate's bucket
                return run
            raise

    async def run(self, target: Target, gone_too: bool = True) -> RunHandle:
        """Find a run, or a slice's latest, with what its agents say now."""
        if isinstance(target, SliceView) and target.is_of_a_past_run and target.run:
            target = target.run.id
        found = await self.run_or_slice(target, gone_too)
        if isinstance(found, Run):
            return await self.latest_launch(found)
        if found.slice.workload:
            return self._scheduled(found)
        entry, answers = await lookup.ask_agents(self._services, found)
        for answer in answers.values():  # or an earlier run's outcome would be given for theirs
            if isinstance(answer, Status) and answer.run_id:
                self._services.runs.require_readable(answer.run_id)
        return SupervisedRun(self._services, _record_of(entry))

    async def launches(self, target: Target) -> list[RunHandle]:
        """Find every launch of a run, oldest first, or a slice's latest, to read their logs."""
        services = self._services
        if isinstance(target, SliceView) and target.run:  # needs no answer from the cloud
            if target.slice.workload:
                return [self._scheduled(Entry(target.slice, exists=target.exists))]
            return [SupervisedRun(services, await services.runs.get(target.run.id))]
        found = await self.run_or_slice(target)
        if isinstance(found, Run):
            latest = await self.latest_launch(found)
            there = latest.slice_now
            return [*(PastRun(services, launch, there) for launch in found.launches[:-1]), latest]
        if found.slice.workload:
            return [self._scheduled(found)]
        return [SupervisedRun(services, found.applied_to(_record_of(found)))]

    async def latest_launch(self, run: Run) -> SupervisedRun:
        services = self._services
        (run,) = await catalogue.refreshed(services, [run])
        record, ref = run.latest, run.latest.ref
        if not record.ended:
            return SupervisedRun(services, record)
        try:
            entry = await lookup.find(services, ref.project, ref.name, ref.zone, source=ref.source)
        except NotFound:
            return PastRun(services, record, None)
        except CloudError as error:  # it can still be read
            return PastRun(services, record, None, error)
        if entry.record and entry.record.id == record.id:
            return SupervisedRun(services, entry.applied_to(record))
        return PastRun(services, record, entry.slice)

    async def _slice(self, target: Target, gone_too: bool) -> Entry:
        services = self._services
        if isinstance(target, SliceView):
            return await lookup.find_again(services, target, gone_too)
        project = services.settings.require_project()
        return await lookup.find(services, project, target, self._zone, gone_too)

    def _scheduled(self, entry: Entry) -> RunHandle:
        from tpudeck.runs.scheduled import ScheduledRun

        return ScheduledRun(self._services, entry.slice, entry.exists)


def _record_of(entry: Entry) -> RunRecord:
    if entry.record is None:
        name = entry.slice.ref.name
        raise NotFound(f"{name} has no run from tpudeck. Start one: tpudeck run {name} 'COMMAND'")
    return entry.record
