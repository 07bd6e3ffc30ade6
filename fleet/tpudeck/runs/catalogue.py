"""List the runs in the store, and find the one that a name or an id means."""

import asyncio
from contextlib import suppress

from tpudeck.errors import CloudError, InvalidInput
from tpudeck.model.runs import Run, runs_of
from tpudeck.recovery.loop import look_once
from tpudeck.services import Services


async def every(services: Services) -> list[Run]:
    """Return the runs of the settings' projects as they were last stored, oldest first."""
    projects = services.settings.require_projects()
    return [run for run in runs_of(await services.runs.all()) if run.latest.ref.project in projects]


async def named(services: Services, name: str) -> Run | None:
    """Return the run with this name or id, or None if there is none or the name is a slice's.

    Runs of earlier releases were named after their slices, so only their ids tell them apart.
    """
    runs = await every(services)
    for run in runs:
        if any(launch.id == name for launch in run.launches):
            return run
    slices = [launch.ref for run in runs for launch in run.launches if launch.ref.name == name]
    found = [run for run in runs if run.latest.name == name and run.launches[0].ref.name != name]
    if found and slices:
        raise InvalidInput(
            f"Both a run and a slice are called {name}. Say {found[-1].id} for the run, or"
            f" {slices[-1].provider}/{name} for the slice."
        )
    return found[-1] if found else None


async def refreshed(services: Services, runs: list[Run]) -> list[Run]:
    """Ask the cloud and the workers about those that were live when they were last stored."""

    async def one(run: Run) -> Run:
        if not run.latest.ended:
            with suppress(CloudError):  # the store reports its bucket's failure
                return Run((*run.launches[:-1], await look_once(services, run.latest)))
        return run

    return list(await asyncio.gather(*map(one, runs)))
