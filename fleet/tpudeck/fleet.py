"""The one door to a project's slices: snapshots out, operations in."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace as with_fields

from tpudeck import environment
from tpudeck.errors import CloudError, Conflict, InvalidInput, NotFound
from tpudeck.hosts.desk import Hosts
from tpudeck.hosts.files import Files
from tpudeck.keeper import deploy, heartbeat, service
from tpudeck.keeper.process import KeeperProcess
from tpudeck.logs.desk import LogDesk
from tpudeck.model.attention import holds_quota_for_nothing
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.runs import RunRecord, RunSpec
from tpudeck.model.slices import Slice, SliceSpec
from tpudeck.model.spend import Cost
from tpudeck.model.views import (
    HistoryEntry,
    LogLine,
    Metric,
    RunView,
    SliceView,
    Snapshot,
    Why,
)
from tpudeck.runs import code, launch, status, steering, timeline
from tpudeck.services import Say, Services, quiet
from tpudeck.settings import Settings
from tpudeck.slices import census, creation, deletion, gauges, power, resizing, survey, viewing
from tpudeck.slices.monitor import Monitor
from tpudeck.spend.desk import Spend

if TYPE_CHECKING:
    from tpudeck.project.desk import Project

# A name means whichever slice has it. A view means that very slice, and never a later namesake.
Target = str | SliceView


class Fleet:
    """Use it as an async context manager. With `zone`, it sees that zone's slices alone.

    Snapshots cover all the projects of its settings, and a name means a slice of the first.
    Operations report their progress to `say`, and raise a TpudeckError when they fail.
    """

    def __init__(
        self, settings: Settings | None = None, *, zone: str | None = None, read_only: bool = False
    ) -> None:
        self.settings, self.zone, self.read_only = settings or Settings.load(), zone, read_only
        self.keeper = KeeperProcess(self.settings)
        self._services = Services(self.settings, read_only)
        self.spend = Spend(self._services, zone)
        self.log_desk = LogDesk(self._services, self._logged)
        self.hosts = Hosts(self._services, self._named)
        self.files = Files(self.hosts)
        self._monitors: set[Monitor] = set()

    @cached_property
    def project(self) -> "Project":
        """Preflight, the catalogue, secrets and buckets."""
        from tpudeck.project.desk import Project

        return Project(self._services)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._services.close()

    async def snapshot(self) -> Snapshot:
        """Every slice, as it is now."""
        return await census.take(self._services, self.zone)

    async def watch(self) -> AsyncGenerator[Snapshot]:
        """A snapshot twice a second. While the cloud fails, the last known slices stay."""
        self._monitors.add(monitor := Monitor(self._services, self.zone))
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
        entry, answers = await survey.ask_agents(self._services, entry)
        chips = {}
        if prices and entry.record:
            chips = await gauges.read(self._services, entry.record, gauges.with_holders(answers))
        return viewing.view(self._services, entry, answers, chips)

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

    async def up(self, spec: SliceSpec, say: Say = quiet) -> SliceView:
        """Create the slice, or find it if it exists as asked. Waits until it is ready or queued."""
        with self._changing():
            slice = await creation.up(self._services, spec, say)
        if await self._services.prices.refresh():
            with suppress(CloudError):  # only so that the ledger learns the price
                await self._services.inventory.get(slice.ref)
        return viewing.view(self._services, survey.Entry(slice))

    def check(self, spec: RunSpec) -> None:
        """Refuse what `run` would refuse about the spec itself, without asking the cloud."""
        spec.check()
        environment.check(spec)
        if spec.sync is not None:
            code.check_folder(spec.sync)

    async def run(
        self, target: Target, spec: RunSpec, *, replace: bool = False, say: Say = quiet
    ) -> SliceView:
        """Returns once every worker has started the command; on a queued slice, at once."""
        self._services.require_writable()
        self.check(spec)
        entry = await self._find(target)
        if entry.record and entry.record.recovery:
            raise Conflict(
                f"{entry.slice.ref.name} is being recreated. Try again when it is ready."
            )
        with self._changing():
            record = await launch.launch(self._services, entry.slice, spec, replace, say)
        return viewing.view(self._services, survey.Entry(record.slice, record))

    async def attach(
        self, target: Target, spec: RunSpec | None = None, say: Say = quiet
    ) -> SliceView:
        """Watch training that tpudeck did not start. A command takes over when that fails."""
        return await self.run(target, with_fields(spec or RunSpec(""), attach=True), say=say)

    async def last_launch(self, name: str) -> RunSpec:
        """What was last launched on a slice of this name, even an earlier one.

        Only from this machine: anyone else's record could name any folder here to be synced.
        """
        ref, runs = (await self._find(name)).slice.ref, self._services.runs
        for record in reversed(await runs.all()):
            ours = record.ref == ref and record.launched_from == runs.id
            if ours and record.spec.command and not record.spec.debugging:
                return with_fields(record.spec, attach=False, log_files=())
        raise InvalidInput(f"Nothing has been run on {name} from here. Give a command to run.")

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
        run = _run_view(await self._record(target))
        summary = f"Nothing has failed, and the run is {run.state}"
        summary = f"Nothing failed, and the run {run.state}" if run.ended else summary
        return run.why or Why("none", None, summary, (), "none", "Nothing needs doing.")

    async def history(self, target: Target | None = None) -> list[HistoryEntry]:
        """Every action and event that this machine or its buckets know of, oldest first."""
        if isinstance(target, SliceView):  # needs no answer from the cloud
            ref = target.slice.ref
            return await timeline.read(self._services, ref.zone, ref.name, ref.project)
        with suppress(CloudError):  # only to come across teammates' buckets
            await self._services.inventory.refresh(self.settings.require_project())
        entries = await timeline.read(self._services, self.zone, target)
        if target and not entries:
            await self._find(target, gone_too=True)  # raises, unless nothing has happened to it
        return entries

    async def metrics(self, target: Target) -> list[Metric]:
        """The step, loss and throughput of every attempt of the latest run."""
        return await self.log_desk.metrics(target)

    async def wait(self, target: Target, say: Say = quiet) -> RunView:
        """Returns when the run has ended, through any number of recoveries."""
        return _run_view(await steering.wait(self._services, await self._record(target), say))

    async def restart(self, target: Target, say: Say = quiet) -> RunView:
        """Start the run's next attempt, with its stored code."""
        self._services.require_writable()
        return _run_view(
            await steering.restart(self._services, await self._record(target, gone_too=False), say)
        )

    async def kill(self, target: Target) -> RunView:
        """Stop the run for good. The slice stays, and so does its bill."""
        self._services.require_writable()
        return _run_view(await steering.kill(self._services, await self._record(target)))

    async def recreate(self, target: Target, say: Say = quiet) -> None:
        """Delete the slice and create the same again. A live or failed run starts again."""
        entry = await self._find(target)
        entry.slice.require("recreate")
        record = await self._current(entry)
        with self._changing():
            if (
                record
                and record.spec.command
                and _run_view(record).state not in ("succeeded", "stopped")
            ):
                await steering.move(self._services, record, entry.slice, say)
            else:
                await creation.recreate(self._services, entry.slice, record, say)

    async def down(self, target: Target, say: Say = quiet) -> None:
        """Delete the slice with its disks. Returns once the cloud says that it is gone."""
        entry = await self._find(target)
        with self._changing():
            await deletion.down(self._services, entry.slice, await self._current(entry), say)

    async def scale(self, target: Target, accelerator: str, say: Say = quiet) -> None:
        """Delete the slice, and create one like it of another type. Its run is ended."""
        entry, services = await self._find(target), self._services
        slice = await resizing.resized(services, entry.slice, accelerator)
        with self._changing():
            await creation.recreate(services, slice, await self._current(entry), say)
        say(f"Its disks are new. Repeat any `tpudeck setup {slice.ref.name}` before the next run.")

    async def clear(self, target: Target, say: Say = quiet) -> None:
        """Delete a slice only if it is still dead, and no run is about to replace it."""
        entry = await self._find(target)
        view = viewing.view(self._services, entry)
        if not holds_quota_for_nothing(view) or view.stale_since is not None:
            raise Conflict(f"{view.name} is not known to be dead, so it was left alone.")
        with self._changing():
            await deletion.down(self._services, entry.slice, entry.record, say)

    async def stop(self, target: Target, say: Say = quiet) -> None:
        """Power the slice off, keeping its disk. A live run goes on when it is started again."""
        with self._changing():
            await power.switch(self._services, (await self._find(target)).slice, False, say)

    async def start(self, target: Target, say: Say = quiet) -> None:
        with self._changing():
            await power.switch(self._services, (await self._find(target)).slice, True, say)

    async def keep(self) -> None:
        """Serve as the keeper, in this process, until cancelled."""
        self._services.require_writable()
        await service.serve(self._services)

    async def deploy_keeper(
        self, bucket: str | None = None, service_account: str | None = None, say: Say = quiet
    ) -> None:
        """Start a keeper for the bucket on a VM, replacing any, and wait for its heartbeat."""
        self._services.require_writable()
        await deploy.deploy(self._services, self.bucket(bucket), self.zone, service_account, say)

    async def remove_keeper(self, bucket: str | None = None, say: Say = quiet) -> bool:
        """Delete the bucket's keeper VM. Returns whether there was one."""
        self._services.require_writable()
        return await deploy.remove(self._services, self.bucket(bucket), say)

    async def deployed_keepers(self) -> list[str]:
        """The user's buckets in which a deployed keeper's heartbeat is fresh."""
        own = sorted(self._services.runs.own_buckets())
        return [url for url in own if await heartbeat.is_deployed(self._services, url)]

    def bucket(self, named: str | None = None) -> str:
        """The one named, or in the settings, or else the only one that has been used from here."""
        if named or self.settings.bucket:
            return parse_bucket(named or self.settings.bucket or "").url
        if len(own := self._services.runs.own_buckets()) != 1:
            raise InvalidInput("A deployed keeper serves one bucket. Name it: --bucket gs://BUCKET")
        return own.pop()

    async def _find(self, target: Target, gone_too: bool = False) -> survey.Entry:
        if isinstance(target, str):
            return await survey.find(
                self._services, self.settings.require_project(), target, self.zone, gone_too
            )
        return await survey.find_again(self._services, target, gone_too)

    async def _named(self, name: str) -> Slice:
        return (await self._find(name)).slice

    async def _logged(self, target: Target) -> RunRecord:
        if isinstance(target, SliceView) and target.run:  # needs no answer from the cloud
            return await self._services.runs.get(target.run.id)
        entry = await self._find(target, gone_too=True)
        return entry.applied_to(_record_of(entry))

    async def _current(self, entry: survey.Entry) -> RunRecord | None:
        return (await survey.ask_agents(self._services, entry))[0].record

    async def _record(self, target: Target, gone_too: bool = True) -> RunRecord:
        entry = await self._find(target, gone_too)
        return await self._current(entry) or _record_of(entry)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        def stir() -> None:
            for monitor in self._monitors:
                monitor.stir()

        self._services.require_writable()
        stir()
        try:
            yield
        finally:
            stir()


def _record_of(entry: survey.Entry) -> RunRecord:
    if entry.record is None:
        name = entry.slice.ref.name
        raise NotFound(f"{name} has no run from tpudeck. Start one: tpudeck run {name} 'COMMAND'")
    return entry.record


def _run_view(record: RunRecord) -> RunView:
    return status.run_view(record, record.slice)
