"""Work out which slice or run a name, an id or a view means."""

from tpudeck.errors import NotFound, did_you_mean
from tpudeck.model.runs import Run
from tpudeck.model.views import SliceView
from tpudeck.runs import backends, catalogue, lookup
from tpudeck.runs.handle import RunHandle
from tpudeck.runs.lookup import Entry
from tpudeck.services import Services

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

    async def launches(self, target: Target, gone_too: bool = True) -> list[RunHandle]:
        """Find every launch of a run, oldest first, or the latest on a slice."""
        services = self._services
        if isinstance(target, SliceView) and target.is_of_a_past_run and target.run:
            target = target.run.id
        if not (run := await self.stored_run(target)):
            try:
                return [backends.of_entry(services, await self._slice(target, gone_too))]
            except NotFound as error:
                # The listing may have led to a teammate's bucket, or shown a workload to have gone.
                run = await self.stored_run(target)
                if not run and isinstance(target, str):
                    run = await catalogue.last_workload(services, target, self._zone)
                if not run:
                    names = {r.name for r in await services.runs.all() if r.name != r.ref.name}
                    if isinstance(target, str) and (hint := did_you_mean(target, names, 0.7)):
                        raise NotFound(f"{error} Nor is there such a run.{hint}") from None
                    raise
        return await backends.of_launches(services, run)

    async def run(self, target: Target, gone_too: bool = True) -> RunHandle:
        """Find a run's latest launch, or the latest on a slice."""
        return (await self.launches(target, gone_too))[-1]

    async def _slice(self, target: Target, gone_too: bool) -> Entry:
        if isinstance(target, SliceView):
            return await lookup.find_same_slice(self._services, target, gone_too)
        project = self._services.settings.require_project()
        return await lookup.find(self._services, project, target, self._zone, gone_too)
