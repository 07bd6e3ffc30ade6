"""Keep looking at a stream's workloads in the background, so that no frame waits for a pod."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from tpudeck.concurrency import cancel
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.workloads import records
from tpudeck.workloads.records import run_id, workload_of
from tpudeck.workloads.tracking import Look, look, recall

_EVERY = 5.0
_LOGS_A_SECOND = 8  # for all live workloads together; twice as many for the one in focus


@dataclass
class _Watch:
    latest: Look
    task: asyncio.Task[Look] | None = None
    occasion: object = None  # when this changes, it is looked at again at once
    looked: float = -math.inf


class WorkloadWatches:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._watches: dict[str, _Watch] = {}
        self._live = 0
        self._focus: str | None = None

    async def keep_only(self, slices: Iterable[Slice], focus: str | None) -> None:
        kept, self._focus = {run_id(slice): slice for slice in slices}, focus
        self._live = sum(slice.state == "ready" for slice in kept.values())
        for run in kept.keys() - self._watches.keys():
            self._watches[run] = _Watch(Look(records.new(kept[run])))
        dropped = [self._watches.pop(run) for run in self._watches.keys() - kept.keys()]
        await cancel(*(watch.task for watch in dropped if watch.task))

    def latest(self, slice: Slice, fresh: bool) -> Look:
        """Return the latest look at a workload, and start another if one is due."""
        watch, workload = self._watches[run_id(slice)], workload_of(slice)
        if (task := watch.task) and task.done():
            watch.task, watch.looked = None, time.monotonic()
            watch.latest = task.result()
        every = max(_EVERY, self._live / _LOGS_A_SECOND)
        if focused := self._focus == run_id(slice):
            every = max(min(workload.workers, 64) / (2 * _LOGS_A_SECOND), 2)
        may_change = fresh and workload.pods and not watch.latest.record.workload.final
        due = may_change and time.monotonic() - watch.looked >= every
        if not watch.task and (due or watch.occasion != (workload.phase, fresh, focused)):
            services, among = self._services, len(self._watches)
            work = look(services, slice, focused, among) if fresh else recall(services, slice)
            watch.occasion, watch.task = (workload.phase, fresh, focused), asyncio.create_task(work)
        return watch.latest
