"""A run that has ended, and whose slice has since been deleted or given to another run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tpudeck.errors import CloudError, Conflict
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.model.views import RunView
from tpudeck.run_state.changes import with_sighting
from tpudeck.runs import control
from tpudeck.runs.handle import Copying
from tpudeck.runs.supervised import SupervisedRun, run_view
from tpudeck.services import Services
from tpudeck.slices import creation


class PastRun(SupervisedRun):
    """Nothing is sent to its old workers, since they may have another's run."""

    at_rest = True

    def __init__(
        self,
        services: Services,
        record: RunRecord,
        slice_now: Slice | None,
        outage: CloudError | None = None,
    ) -> None:
        """`slice_now` is what has the name of its slice, unless an `outage` leaves that unknown."""
        super().__init__(services, with_sighting(record, slice_now))
        self.slice_now, self._outage = slice_now, outage

    async def wait(self, say: Say) -> RunView:
        return run_view(self.record)

    async def kill(self) -> RunView:
        return run_view(self.record)

    async def restart(self, say: Say) -> RunView:
        """Launch it on the slice of that name, which must have no live run."""
        record = self._to_relaunch()
        if self.slice_now is None:
            raise Conflict(
                f"{self.name}, where {record.name} ran, has been deleted. `tpudeck restart"
                f" {record.name} --recreate` makes it again, and `tpudeck run SLICE --resume"
                f" {record.name}` continues the run on another."
            )
        return run_view(await control.relaunch(self._services, record, self.slice_now, say))

    async def recreate(self, say: Say) -> None:
        """Make its deleted slice again, and launch it there."""
        record = self._to_relaunch()
        if self.slice_now:
            raise Conflict(
                f"{self.name} no longer belongs to {record.name}, so it was left alone. `tpudeck"
                f" restart {record.name}` starts the run there once the slice is free."
            )
        slice = await creation.create_again(self._services, record, say)
        await control.relaunch(self._services, record, slice, say)

    @asynccontextmanager
    async def copying(self) -> AsyncIterator[Copying]:
        yield self

    def check(self) -> None:
        pass

    def _to_relaunch(self) -> RunRecord:
        if self._outage:
            raise self._outage
        if not self.record.spec.command:
            raise Conflict(f"tpudeck only watched {self.record.name}, and has no command to start.")
        return self.record
