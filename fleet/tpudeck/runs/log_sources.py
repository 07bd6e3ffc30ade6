"""Where a run's lines come from as it goes on: its agents and its bucket, or its pods."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any, Protocol

from tpudeck.agents.bucket_logs import fetch
from tpudeck.agents.watch import RunWatch
from tpudeck.concurrency import cancel
from tpudeck.errors import AuthError, CloudError, TpudeckError
from tpudeck.logs.archive import Archive
from tpudeck.logs.pacing import poll_interval
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.workloads import tracking
from tpudeck.workloads.pod_logs import Log, PodLogs, logs_of
from tpudeck.workloads.records import workload_of

_MOST_STREAMS = 128  # each is a connection. Larger workloads are asked in turn.
_LAST_WORDS = 60.0  # seconds that the survivors of a failure are given


class Copying:
    """New lines being copied into the archive. This base is for a run that has none to come."""

    def __init__(self) -> None:
        self.troubles: dict[str, CloudError] = {}  # why lines may be missing, by what is unread

    @property
    def at_rest(self) -> bool:
        """Whether the run has ended, and prints no more."""
        return True

    def check(self) -> None:
        """Raise what has stopped the copying, if anything has."""

    async def to_come(self, archive: Archive) -> int:
        """Return how many earlier lines are known to be still uncopied."""
        return 0


class LogSource(Protocol):
    head_start: float | None  # how long `copying` should wait for a first `catch_up`

    @property
    def id(self) -> str:
        """The run, as the archive knows it."""

    @property
    def workers(self) -> int: ...

    async def catch_up(self, last: int | None = None) -> list[TpudeckError]:
        """Archive each worker's lines, or its `last` ones. Returns why some may be missing."""

    def copying(self, browsing: bool) -> AbstractAsyncContextManager[Copying]:
        """Archive new lines meanwhile. `browsing` adds earlier ones, and needs no `at_rest`."""


class FromAgents(Copying):
    def __init__(self, watch: RunWatch) -> None:
        super().__init__()
        self._watch = watch

    @property
    def at_rest(self) -> bool:
        return self._watch.at_rest

    def check(self) -> None:
        self._watch.check()

    async def to_come(self, archive: Archive) -> int:
        journals = await archive.journals(self._watch.record.id)
        return sum(journal.head - journal.copied for journal in journals)

    async def keep_fetching(self, services: Services) -> None:
        """Read the bucket whenever the slice changes, as only that has a lost one's last lines."""
        fetched = None
        while True:
            record = self._watch.record
            if fetched != (now := (record.slice.incarnation, record.slice.state)):
                try:
                    await fetch(services, record)
                    fetched, self.troubles = now, {}
                except CloudError as error:
                    self.troubles["bucket"] = error
            await asyncio.sleep(3)


class FromPods(Copying):
    """Streams each container of a workload, through its restarts, until it is closed."""

    def __init__(self, services: Services, slice: Slice) -> None:
        super().__init__()
        self._slice, self._pods = slice, PodLogs(services, slice)
        self._logs: dict[str, Log] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._spawn(self._follow(services))

    async def aclose(self) -> None:
        await cancel(*self._tasks)

    @property
    def at_rest(self) -> bool:
        workload = workload_of(self._slice)
        talking = any(log.life.code is None for log in logs_of(self._slice))
        patient = time.time() - (workload.ended or time.time()) < _LAST_WORDS
        return workload.over and not (talking and patient)

    def check(self) -> None:
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _follow(self, services: Services) -> None:
        async with aclosing(tracking.follow(services, self._slice, self._stream_new)) as changes:
            async for seen in changes:
                if isinstance(seen, CloudError):
                    self.troubles["cluster"] = seen
                else:
                    self.troubles.pop("cluster", None)
                    self._slice = seen

    def _stream_new(self, slice: Slice) -> None:
        known, self._logs = self._logs, {log.disk: log for log in logs_of(slice)}
        for disk in self._logs.keys() - known.keys():
            self._spawn(self._stream(disk))

    async def _stream(self, disk: str) -> None:
        """Copy one log. A stream outlives its pod's listing, until the kubelet ends it."""
        pause, filling = poll_interval(workload_of(self._slice).workers), None
        try:
            while log := self._logs.get(disk):
                few = sum(not each.life.ended for each in self._logs.values()) <= _MOST_STREAMS
                if filling is None or filling.done():
                    filling = asyncio.create_task(self._copy_start(log))
                began = time.monotonic()
                try:
                    self.troubles.pop(disk, None)
                    if (await self._pods.copy(log, pause=pause if few else None)).done:
                        return await filling
                except AuthError:
                    raise
                except CloudError as error:
                    if time.monotonic() - began < 15:  # or else the container was merely silent
                        self.troubles[disk] = error
                await asyncio.sleep(1 if few else len(self._logs) / 32)
        finally:
            self.troubles.pop(disk, None)
            await cancel(*filter(None, [filling]))

    async def _copy_start(self, log: Log) -> None:
        with suppress(CloudError):  # it is tried again with the next stream
            await self._pods.copy_start(log)
