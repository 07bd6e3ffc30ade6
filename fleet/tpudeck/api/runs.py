"""Launch a run, steer it, and read what it has left."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec.structs import replace as with_fields

from tpudeck.api.base import Base, Target
from tpudeck.code import environment, packing
from tpudeck.errors import Conflict, InvalidInput
from tpudeck.launch import inputs, names, start
from tpudeck.model.progress import Say, quiet
from tpudeck.model.runs import RunSpec
from tpudeck.model.views import (
    HistoryEntry,
    LogLine,
    Metric,
    RunView,
    SliceView,
    Why,
)
from tpudeck.overview import slice_views
from tpudeck.runs import history, lookup

if TYPE_CHECKING:
    pass


class Running(Base):
    def check(self, spec: RunSpec) -> None:
        """Refuse what `run` would refuse about the spec itself, without asking the cloud."""
        spec.check()
        environment.check(spec)
        if spec.sync is not None:
            packing.check_folder(spec.sync)

    async def check_name(self, spec: RunSpec) -> None:
        """Refuse a taken name, or an unknown run to resume, before a slice is made for it."""
        if spec.resume:
            await names.find(self._services, spec.resume)
        else:
            await names.check(self._services, spec, None)

    async def run(
        self, target: Target, spec: RunSpec, *, replace: bool = False, say: Say = quiet
    ) -> SliceView:
        """Returns once every worker has started the command; on a queued slice, at once."""
        self._services.settings.require_writable()
        self.check(spec)
        entry = await self._find(target)
        if entry.record and entry.record.recovery:
            raise Conflict(
                f"{entry.slice.ref.name} is being recreated. Try again when it is ready."
            )
        with self._changing():
            record = await start.launch(self._services, entry.slice, spec, replace, say)
        return slice_views.view(self._services, lookup.Entry(record.slice, record))

    async def attach(
        self, target: Target, spec: RunSpec | None = None, say: Say = quiet
    ) -> SliceView:
        """Watch training that tpudeck did not start. A command takes over when that fails."""
        return await self.run(target, with_fields(spec or RunSpec(""), attach=True), say=say)

    async def last_launch(self, name: str) -> RunSpec:
        """What was last launched on a slice of this name, even an earlier one.

        The spec resumes that run, unless it succeeded. Only this machine's launches count: anyone
        else's record could name any folder here to be synced.
        """
        entry, runs = await self._find(name), self._services.runs
        entry.slice.require("ssh")
        for record in reversed(await runs.all()):
            ours = record.ref == entry.slice.ref and record.launched_from == runs.id
            if ours and record.spec.command and not record.spec.debugging:
                if entry.record and entry.record.id == record.id and not record.ended:
                    record = await self._current(entry) or record  # it may have just succeeded
                spec = await inputs.repeatable(self._services, record)
                return (
                    with_fields(spec, resume=None) if record.status.state == "succeeded" else spec
                )
        raise InvalidInput(f"Nothing has been run on {name} from here. Give a command to run.")

    async def launch_of(self, run: str) -> RunSpec:
        """The spec that resumes the run of this name as it was launched, with its stored code."""
        record = await names.find(self._services, run)
        return with_fields(await inputs.repeatable(self._services, record), sync=None)

    async def logs(
        self,
        target: Target,
        *,
        worker: int | None = None,
        last: int | None = None,
        follow: bool = False,
        say: Say = quiet,
    ) -> AsyncGenerator[list[LogLine]]:
        """The latest run's output in batches. Following lasts until the run ends."""
        async with aclosing(self.log_desk.read(target, worker, last, follow, say)) as read:
            async for batch in read:
                yield batch

    async def why(self, target: Target) -> Why:
        """What is wrong with the latest run now, or else its latest failure."""
        run = await (await self._run(target)).explained()
        summary = f"Nothing has failed, and the run is {run.state}"
        summary = f"Nothing failed, and the run {run.state}" if run.ended else summary
        summary += f": {run.reason}" * (run.state == "waiting" and bool(run.reason))
        return run.why or Why("none", None, summary, (), "none", "Nothing needs doing.")

    async def history(self, target: Target | None = None) -> list[HistoryEntry]:
        """Every action and event that this machine or its buckets know of, oldest first."""
        if isinstance(target, SliceView):  # needs no answer from the cloud
            ref = target.slice.ref
            return await history.read(
                self._services, ref.zone, f"{ref.source}/{ref.name}", ref.project
            )
        # This comes across teammates' buckets, and shows what has become of workloads.
        stock = await self._services.inventory.take(self.settings.require_project())
        await asyncio.gather(
            *(
                slice_views.looked_at(
                    self._services, lookup.Entry(slice, stale_since=known.stale_since)
                )
                for known in stock.known
                if (slice := known.slice).workload and (not target or slice.ref.answers_to(target))
            )
        )
        entries = await history.read(self._services, self.zone, target)
        if target and not entries:
            await self._find(target, gone_too=True)  # raises, unless nothing has happened to it
        return entries

    async def metrics(self, target: Target) -> list[Metric]:
        """The step, loss and throughput of every attempt of the latest run."""
        return await self.log_desk.metrics(target)

    async def wait(self, target: Target, say: Say = quiet) -> RunView:
        """Returns when the run has ended, through any number of recoveries."""
        return await (await self._run(target)).wait(say)

    async def restart(self, target: Target, say: Say = quiet) -> RunView:
        """Start the run's next attempt with its stored code; after a success, a new run."""
        self._services.settings.require_writable()
        return await (await self._run(target, gone_too=False)).restart(say)

    async def kill(self, target: Target) -> RunView:
        """Stop the run for good. The slice stays, and so does its bill."""
        self._services.settings.require_writable()
        return await (await self._run(target)).kill()
