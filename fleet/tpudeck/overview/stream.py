"""A stream of snapshots of the whole fleet. No failure ends it; failures become its problems."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from functools import partial
from typing import Protocol, runtime_checkable

from tpudeck.agents.watch import RunWatch
from tpudeck.concurrency import Yielder, cancel
from tpudeck.errors import TpudeckError
from tpudeck.health import sampling
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import SliceRef
from tpudeck.model.views import SliceView, Snapshot
from tpudeck.overview import slice_views
from tpudeck.overview.cost import CostMonitor
from tpudeck.overview.poller import QUIET_POLL, Poller
from tpudeck.recovery import heartbeat
from tpudeck.runs import lookup
from tpudeck.services import Services
from tpudeck.store.files import take_notes
from tpudeck.workloads.lookout import Lookout

_FRAME = 0.5
_ANSWERS_A_SECOND = 100  # from all workers together, besides what they report at once
_SAMPLE_WORKERS = 4  # of a slice that is not in focus, for its chips' use
_SAMPLE_EVERY = 15.0
_FOCUS_EVERY = 2.0


@runtime_checkable
class Watchable(Protocol):
    """A provider that can tell when its slices change."""

    name: str

    def watched(self, changed: Callable[[], None]) -> AbstractAsyncContextManager[None]: ...


class _Poller(Poller):
    def nudge(self, provider: str) -> None:
        """That provider has news. The others are not asked."""
        self._stirred[provider].set()


class SnapshotStream:
    def __init__(self, services: Services, zone: str | None) -> None:
        self._services, self._zone = services, zone
        self._monitor = CostMonitor(services, zone)
        self._pollers = [
            _Poller(services, project, zone, self._monitor)
            for project in services.settings.require_projects()
        ]
        self._watches: dict[str, RunWatch] = {}
        self._chips: dict[
            str, tuple[float, slice_views.Chips]
        ] = {}  # by run, with when they are due
        self._plain: dict[SliceRef, SliceView] = {}  # of slices with no run, which seldom change
        self._priced: object = None
        self._notes: list[str] = []
        self._landmarks: object = None
        self._lookout = Lookout(services)
        self._unkept: tuple[str, ...] = ()
        self.focus: str | None = None  # the run whose every chip is wanted

    def stir(self) -> None:
        for poller in self._pollers:
            poller.stir()

    async def snapshots(self) -> AsyncGenerator[Snapshot]:
        async with AsyncExitStack() as stack:
            for provider in self._services.providers:
                if isinstance(provider, Watchable):
                    await stack.enter_async_context(
                        provider.watched(partial(self._nudge, provider.name))
                    )
            async for snapshot in await stack.enter_async_context(aclosing(self._snapshots())):
                yield snapshot

    def _nudge(self, provider: str) -> None:
        for poller in self._pollers:
            poller.nudge(provider)

    async def _snapshots(self) -> AsyncGenerator[Snapshot]:
        work = [poller.run(each) for poller in self._pollers for each in self._services.providers]
        work += [self._monitor.keep_priced(self.stir), self._poll_keepers(), self._poll_chips()]
        tasks = list(map(asyncio.create_task, work))
        snapshot = Snapshot(listed=False)
        try:
            while True:
                try:
                    snapshot = await self._snapshot()
                except TpudeckError as error:
                    snapshot = Snapshot(snapshot.slices, snapshot.cost, (str(error),))
                yield snapshot
                await asyncio.wait(tasks, timeout=_FRAME if snapshot.listed else 0.05)
                for task in filter(asyncio.Task.done, tasks):
                    task.result()
        finally:
            await cancel(*tasks)
            await self._lookout.close()
            for watch in self._watches.values():
                await watch.close()

    async def _poll_keepers(self) -> None:
        """A launch starts its keeper a moment after its record appears, hence the second look."""
        suspects: set[str] = set()
        while True:
            records = [watch.record for watch in self._watches.values()]
            unkept = await heartbeat.unkept(self._services, records)
            self._unkept, suspects = tuple(name for name in unkept if name in suspects), set(unkept)
            await asyncio.sleep(QUIET_POLL if any(r.bucket for r in records) and not unkept else 2)

    async def _poll_chips(self) -> None:
        while True:
            await asyncio.sleep(_FRAME)
            for run, watch in list(self._watches.items()):
                read_at, known = self._chips.get(run, (float("-inf"), {}))
                workers = sampling.with_holders(watch.answers)
                every = max(_FOCUS_EVERY, len(workers) / 16) if run == self.focus else _SAMPLE_EVERY
                if run != self.focus:
                    workers = workers[:: max(len(workers) // _SAMPLE_WORKERS, 1)]
                if workers and (time.monotonic() - read_at >= every or workers - known.keys()):
                    chips = await slice_views.read_chips(self._services, watch.record, workers)
                    self._chips[run] = time.monotonic(), dict.fromkeys(workers, ()) | chips

    async def _snapshot(self) -> Snapshot:
        services, pollers = self._services, self._pollers
        records = await services.runs.current()
        listed = all(poller.listed for poller in pollers) or any(p.stock.known for p in pollers)
        entries = [e for p in pollers for e in lookup.join(p.project, self._zone, p.stock, records)]
        await self._watch_only([entry.record for entry in entries if entry.record])
        prices = services.prices
        if self._priced != (priced := (id(prices.rates), prices.tariff, prices.today)):
            self._priced, self._plain = priced, {}
        yielder, views = Yielder(), []
        for entry in entries:
            if entry.slice.workload:
                news = self._lookout.news(entry.slice, entry.stale_since is None, self.focus)
                views.append(slice_views.of_workload(services, entry, news))
            else:
                views.append(await self._view(entry) if entry.record else self._plain_view(entry))
            await yielder.yield_if_due()
        await self._lookout.keep_only(entry.slice for entry in entries if entry.slice.workload)
        self._plain = {view.slice.ref: view for view in views if not view.run}
        landmarks = (
            [(record.id, record.slice.incarnation, record.recovery) for record in records],
            [watch.upsets for watch in self._watches.values()],
        )
        if landmarks != self._landmarks:
            self._landmarks = landmarks
            self.stir()
        problems = [problem for poller in pollers for problem in poller.problems]
        if not problems:
            blind = {r.keeper_error for r in records if r.keeper_error and not r.ended}
            problems += [f"The keeper is held up. {error}" for error in sorted(blind)[:1]]
        problems += [*self._monitor.problems, *services.runs.problems]
        if full := services.database.problem:
            problems.append(f"{full} Once it has, start this again.")
        notices = [notice for p in pollers if p.listed for notice in p.stock.notices]
        self._notes += take_notes(services.settings.home)
        notices += self._notes
        wrong, said = tuple(dict.fromkeys(problems)), tuple(dict.fromkeys(notices))
        return Snapshot(tuple(views), self._monitor.cost(), wrong, listed, self._unkept, said)

    async def _watch_only(self, records: list[RunRecord]) -> None:
        wanted = {record.id: record for record in records}
        for run in self._watches.keys() - wanted.keys():
            self._chips.pop(run, None)
            await self._watches.pop(run).close()
        for run in wanted.keys() - self._watches.keys():
            self._watches[run] = RunWatch(self._services, wanted[run]).start()
        workers = sum(record.slice.hosts for record in records)
        for run, watch in self._watches.items():
            among = watch.record.slice.hosts if run == self.focus else workers
            watch.rereads, watch.status_every = False, min(max(among / _ANSWERS_A_SECOND, 1), 10)

    def _plain_view(self, entry: lookup.Entry) -> SliceView:
        was = self._plain.get(entry.slice.ref)
        same = was and was.slice == entry.slice and was.stale_since == entry.stale_since
        return was if was and same else slice_views.view(self._services, entry)

    async def _view(self, entry: lookup.Entry) -> SliceView:
        slice, record = entry.slice, entry.record
        assert record
        watch = self._watches[record.id]
        try:
            watch.check()
        except TpudeckError:
            await self._watches.pop(record.id).close()  # the next frame starts another
            raise
        ours = entry.exists and slice.incarnation == record.slice.incarnation
        entry = dataclasses.replace(entry, record=watch.record)
        chips = self._chips.get(record.id, (0, {}))[1]
        return slice_views.view(self._services, entry, watch.answers if ours else {}, chips)
