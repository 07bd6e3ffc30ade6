"""Create, change and delete slices."""

from contextlib import suppress

from tpudeck.api.base import Base, Target
from tpudeck.errors import CloudError, Conflict, TpudeckError
from tpudeck.keeper import idle_slices
from tpudeck.limits import budget
from tpudeck.model.attention import holds_quota_for_nothing
from tpudeck.model.progress import Say, quiet
from tpudeck.model.slices import SliceSpec
from tpudeck.model.views import (
    SliceView,
)
from tpudeck.overview import slice_views
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.runs import control, lookup
from tpudeck.runs.supervised import run_view
from tpudeck.slices import creation, deletion, power, resizing
from tpudeck.spend import team


class Changing(Base):
    async def up(self, spec: SliceSpec, say: Say = quiet) -> SliceView:
        """Create the slice, or find it if it exists as asked. Waits until it is ready or queued."""
        with self._changing():
            slice = await creation.up(self._services, spec, say)
            if idle_slices.has_no_deadline(slice):
                await KeeperProcess(self.settings).start(until_idle=True)
        if await self._services.prices.refresh():
            with suppress(CloudError):  # only so that the ledger learns the price
                await self._services.inventory.get(slice.ref)
        return slice_views.view(self._services, lookup.Entry(slice))

    async def recreate(self, target: Target, say: Say = quiet) -> None:
        """Delete the slice and create the same again. A live or failed run starts again."""
        entry = await self._find(target)
        entry.slice.require("recreate")
        with self._changing():
            record = await budget.counted(self._services, await self._current(entry))
            if entry.slice.workload:
                from tpudeck.slices.resubmitting import resubmit

                await resubmit(self._services, entry.slice, say)
            elif (
                record
                and record.spec.command
                and run_view(record).state not in ("succeeded", "stopped")
            ):
                await control.move(self._services, record, entry.slice, say)
            else:
                await resizing.replace_slice(self._services, entry.slice, record, say)

    async def down(self, target: Target, say: Say = quiet) -> None:
        """Delete the slice with its disks. Returns once the cloud says that it is gone."""
        entry = await self._find(target)
        with self._changing():
            record = await self._current(entry)
            await deletion.down(self._services, entry.slice, record, say, patient=True)
        with suppress(TpudeckError):  # a teammate's listing cannot show that it ever was
            await team.share(self._services, [entry.slice.ref.project])

    async def scale(self, target: Target, accelerator: str, say: Say = quiet) -> None:
        """Delete the slice, and create one like it of another type. Its run is ended."""
        entry, services = await self._find(target), self._services
        slice = await resizing.resized(services, entry.slice, accelerator)
        with self._changing():
            record = await budget.counted(services, await self._current(entry))
            await resizing.replace_slice(services, slice, record, say)
        say(f"Its disks are new. Repeat any `tpudeck setup {slice.ref.name}` before the next run.")

    async def clear(self, target: Target, say: Say = quiet) -> None:
        """Delete a slice only if it is still dead, and no run is about to replace it."""
        entry = await self._find(target)
        view = slice_views.view(self._services, entry)
        if not holds_quota_for_nothing(view) or view.stale_since is not None:
            raise Conflict(f"{view.name} is not known to be dead, so it was left alone.")
        with self._changing():
            await deletion.down(self._services, entry.slice, entry.record, say, patient=True)

    async def stop(self, target: Target, say: Say = quiet) -> None:
        """Power the slice off, keeping its disk. A live run goes on when it is started again."""
        with self._changing():
            await power.switch(self._services, (await self._find(target)).slice, False, say)

    async def start(self, target: Target, say: Say = quiet) -> None:
        with self._changing():
            await power.switch(self._services, (await self._find(target)).slice, True, say)
