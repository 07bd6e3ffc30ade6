"""The one door to a project's slices: snapshots out, operations in."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tpudeck.api.base import Target as Target
from tpudeck.api.files import Files
from tpudeck.api.hosts import Hosts
from tpudeck.api.keeper import Keeping
from tpudeck.api.runs import Running
from tpudeck.api.slices import Changing
from tpudeck.api.spend import Spend
from tpudeck.config.settings import Settings
from tpudeck.health import sampling
from tpudeck.model.spend import Cost
from tpudeck.model.views import (
    SliceView,
    Snapshot,
)
from tpudeck.overview import fleet_snapshot, slice_views
from tpudeck.overview.stream import SnapshotStream
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.runs import lookup
from tpudeck.store.files import take_notes

if TYPE_CHECKING:
    from tpudeck.api.project import Project
    from tpudeck.api.workloads import Workloads


class Fleet(Running, Changing, Keeping):
    """Use it as an async context manager. With `zone`, it sees that zone's slices alone.

    Snapshots cover all the projects of its settings, and a name means a slice of the first.
    Operations report their progress to `say`, and raise a TpudeckError when they fail.
    """

    def __init__(
        self, settings: Settings | None = None, *, zone: str | None = None, read_only: bool = False
    ) -> None:
        super().__init__(settings, zone, read_only)
        self.keeper = KeeperProcess(self.settings)
        self.spend = Spend(self._services, zone)
        self.hosts = Hosts(self._services, self._named)
        self.files = Files(self._services, self.hosts)

    @cached_property
    def project(self) -> "Project":
        """Preflight, the catalogue, secrets and buckets."""
        from tpudeck.api.project import Project

        return Project(self._services)

    @cached_property
    def workloads(self) -> "Workloads":
        """Submit to a GKE cluster, and list what is there."""
        from tpudeck.api.workloads import Workloads

        return Workloads(self._services, self.zone, self._changing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._services.close()
        for note in take_notes(self.settings.home):
            logging.getLogger("tpudeck").warning("%s", note)

    async def snapshot(self) -> Snapshot:
        """Every slice, as it is now."""
        return await fleet_snapshot.take(self._services, self.zone)

    async def watch(self) -> AsyncGenerator[Snapshot]:
        """A snapshot twice a second. While the cloud fails, the last known slices stay."""
        self._monitors.add(monitor := SnapshotStream(self._services, self.zone))
        try:
            async with aclosing(monitor.snapshots()) as snapshots:
                async for snapshot in snapshots:
                    yield snapshot
        finally:
            self._monitors.discard(monitor)

    def focus(self, view: SliceView | None) -> None:
        """Have `watch` read every chip of this slice, and not just a sample."""
        for monitor in self._monitors:
            monitor.focus = view.run.id if view and view.run else None

    async def status(self, target: Target, *, prices: bool = True) -> SliceView:
        """One slice with its workers. Without `prices`, neither they nor its chips are read."""
        entry = await self._find(target)
        if prices and entry.stale_since is None:
            await self._services.prices.refresh()
        await self._services.prices.load()
        if entry.slice.workload:
            return await slice_views.looked_at(self._services, entry, everyone=prices)
        entry, answers = await lookup.ask_agents(self._services, entry)
        chips = {}
        if prices and entry.record:
            chips = await slice_views.read_chips(
                self._services, entry.record, sampling.with_holders(answers)
            )
        return slice_views.view(self._services, entry, answers, chips)

    async def describe(self, target: Target) -> dict[str, Any]:
        """The cloud's own records of the slice."""
        slice = (await self._find(target)).slice
        return await self._services.providers.of(slice.ref).describe(slice)

    async def cost(self, name: str | None = None) -> Cost:
        """What the slices seen from this machine have cost, deleted ones included."""
        cost = await self.spend.cost(name)
        if name and not cost.items:
            await self._find(name)  # raises, unless it has simply never been seen ready
        return cost

    @property
    def price_problem(self) -> str | None:
        """Why the last refresh of prices failed, if it did."""
        return self._services.prices.problem
