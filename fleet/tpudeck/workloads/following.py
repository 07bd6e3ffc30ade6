"""Follow one workload through its restarts, and copy its pods' lines as they come."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any, Self

from tpudeck.concurrency import cancel
from tpudeck.errors import AuthError, CloudError, CloudUnavailable
from tpudeck.logs.pacing import poll_interval
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.workloads.clusters import cluster_of
from tpudeck.workloads.copying import Copier, Log, logs_of
from tpudeck.workloads.looking import look
from tpudeck.workloads.lookout import landmark
from tpudeck.workloads.memory import as_deleted, workload_of

MOST_STREAMS = 128  # each is a connection. Larger workloads are asked in turn.
_REST = 1.0
_LAST_WORDS = 60.0  # that the survivors of a failure are given


class Following:
    def __init__(self, services: Services, slice: Slice, copy_logs: bool) -> None:
        self._services, self._copy_logs = services, copy_logs
        self._copier = Copier(services, slice)
        self._tasks: list[asyncio.Task[None]] = []
        self._logs: dict[str, Log] = {}
        self._changed = asyncio.Event()
        self._troubles: dict[str, CloudError] = {}  # by log, and by "" for the workload itself
        self.slice, self.gone = slice, False

    async def __aenter__(self) -> Self:
        self._spawn(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel(*self._tasks)

    @property
    def trouble(self) -> CloudError | None:
        return next(iter(self._troubles.values()), None)

    @property
    def at_rest(self) -> bool:
        workload = workload_of(self.slice)
        talking = any(log.life.code is None for log in logs_of(self.slice))
        patient = time.time() - (workload.ended or time.time()) < _LAST_WORDS
        return workload.over and not (talking and patient)

    def check(self) -> None:
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()

    async def changed(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        self.check()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(lambda _: self._changed.set())

    async def _follow(self) -> None:
        while not self.gone:
            try:
                await self._watch()
            except CloudUnavailable as error:
                self._troubles[""] = error
                self._changed.set()
                await asyncio.sleep(2 * _REST)

    async def _watch(self) -> None:
        ref, workload, looked = self.slice.ref, workload_of(self.slice), None
        cluster = await cluster_of(self._services, self.slice)
        async with aclosing(cluster.follow(workload.namespace, ref.name)) as sightings:
            async for seen in sightings:
                if isinstance(seen, CloudError):
                    self._troubles[""] = seen
                    self._changed.set()
                    continue
                self._troubles.pop("", None)
                self.gone = seen is None or seen.incarnation != self.slice.incarnation
                seen = as_deleted(self.slice) if self.gone or seen is None else seen
                known, self._logs = self._logs, {log.disk: log for log in logs_of(seen)}
                for disk in self._logs.keys() - known.keys() if self._copy_logs else ():
                    self._spawn(self._copy(disk))
                if not self.gone and looked != (looked := landmark(seen)):
                    await self._services.inventory.get(ref)  # for the ledger
                    await look(self._services, seen)
                self.slice = seen
                self._changed.set()
                if self.gone:
                    return

    async def _copy(self, disk: str) -> None:
        """A stream outlives its pod's listing by itself, until the kubelet ends it."""
        pause, filling = poll_interval(workload_of(self.slice).workers), None
        try:
            while log := self._logs.get(disk):
                streaming = sum(not each.life.ended for each in self._logs.values()) <= MOST_STREAMS
                if filling is None or filling.done():
                    filling = asyncio.create_task(self._fill(log))
                began = time.monotonic()
                try:
                    self._troubles.pop(disk, None)
                    if (await self._copier.copy(log, pause=pause if streaming else None)).done:
                        return await filling
                except AuthError:
                    raise
                except CloudError as error:
                    if time.monotonic() - began < 15:  # or else the container was merely silent
                        self._troubles[disk] = error
                await asyncio.sleep(_REST if streaming else len(self._logs) / 32)
        finally:
            self._troubles.pop(disk, None)
            await cancel(*filter(None, [filling]))

    async def _fill(self, log: Log) -> None:
        with suppress(CloudError):  # it is tried again with the next stream
            await self._copier.fill(log)
