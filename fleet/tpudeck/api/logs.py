"""Reading a run's output: `Fleet.log_desk`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from tpudeck.api.targets import Target, Targets
from tpudeck.logs.scrollback import Scrollback as Scrollback
from tpudeck.model.log_entries import LogFilter, Row, as_lines
from tpudeck.model.progress import Say
from tpudeck.model.views import LogLine, Metric
from tpudeck.model.worker_numbers import require_workers
from tpudeck.runs import log_reader
from tpudeck.runs.handle import RunHandle
from tpudeck.runs.log_feed import Feed as Feed
from tpudeck.services import Services
from tpudeck.workloads.memory import is_workload


class Logs:
    def __init__(self, services: Services, targets: Targets) -> None:
        self._services, self._targets = services, targets
        self._whole: set[object] = set()  # ended runs whose steps are all here

    async def read(
        self, target: Target, worker: int | None, last: int | None, follow: bool, say: Say
    ) -> AsyncGenerator[list[LogLine]]:
        only = LogFilter(None if worker is None else frozenset([worker]))
        async with aclosing(self.entries(target, only, last, follow, say)) as batches:
            async for batch in batches:
                yield as_lines(batch)

    async def entries(
        self, target: Target, only: LogFilter, last: int | None, follow: bool, say: Say
    ) -> log_reader.Batches:
        """Like `read`, with any filter, and with each line's level."""
        for run in await self._launches(target, only, last):
            batches = log_reader.read(self._services.archive, run, only, last, follow, say)
            async with aclosing(batches):
                async for batch in batches:
                    if batch:
                        yield batch

    async def folded(
        self, target: Target, only: LogFilter, last: int | None, follow: bool, say: Say
    ) -> AsyncGenerator[list[tuple[Row, bool]]]:
        """Like `entries`, in rows, each with whether it is odd. `last` counts rows."""
        lines = None if last is None else 2 * last  # so that the first rows are whole
        for run in await self._launches(target, only, last):
            hosts = len(only.workers) if only.workers else run.workers
            batches = log_reader.read(
                self._services.archive, run, only, lines, follow, say, of_each=True
            )
            async with aclosing(log_reader.folded(batches, hosts, last)) as rows:
                async for batch in rows:
                    yield batch

    def browse(self, run: str, hosts: int, only: LogFilter) -> tuple[Scrollback, Feed]:
        """The log of the run with this id to scroll through, and what brings its new lines."""
        kind = Feed
        if is_workload(run):
            from tpudeck.runs.pod_feed import PodFeed

            kind = PodFeed
        return Scrollback(self._services.archive, run, hosts, only), kind(self._services, run)

    async def metrics(self, target: Target) -> list[Metric]:
        """Cheap to call again: only new lines are copied and parsed."""
        points: list[Metric] = []
        for run in await self._targets.launches(target):
            earlier = points[-1].attempt if points else 0  # each launch counts its own from 1
            more = await run.metrics(self._whole)
            points += [replace(p, attempt=earlier + p.attempt) for p in more] if earlier else more
        return points

    async def _launches(self, target: Target, only: LogFilter, last: int | None) -> list[RunHandle]:
        """Return those to read: all for a whole log, and the latest for its last lines."""
        *earlier, run = await self._targets.launches(target)
        require_workers(run.name, run.workers, only.workers or ())
        return [*earlier, run] if last is None else [run]
