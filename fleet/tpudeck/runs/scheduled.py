"""A run that a cluster schedules and restarts."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from tpudeck.errors import CloudError, Conflict, RunFailed, TpudeckError
from tpudeck.logs import metrics
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice
from tpudeck.model.views import Metric, RunView, SliceView
from tpudeck.model.workloads import Workload
from tpudeck.services import Services
from tpudeck.slices.resubmitting import resubmit
from tpudeck.workloads import explaining, memory, views
from tpudeck.workloads.clusters import cluster_of
from tpudeck.workloads.copying import Copier, logs_of
from tpudeck.workloads.following import Following
from tpudeck.workloads.looking import keep_last_lines, look
from tpudeck.workloads.memory import as_deleted, workload_of


class ScheduledRun:
    def __init__(self, services: Services, slice: Slice, exists: bool = True) -> None:
        self._services, self._slice, self._exists = services, slice, exists
        self.id, self.name = memory.run_id(slice), slice.ref.name
        self.workers = workload_of(slice).workers

    async def explained(self) -> RunView:
        with suppress(CloudError):  # what was last seen is still worth telling
            if await self._refresh():
                return await explaining.explain(self._services, self._slice)
        return await self._view()

    async def wait(self, say: Say) -> RunView:
        return await self._until(lambda workload: workload.over, say)

    async def restart(self, say: Say) -> RunView:
        """One that has ended can only be submitted again."""
        services = self._services
        if not await self._refresh():
            raise Conflict(
                f"{self.name} has been deleted. `tpudeck workload create` makes another."
            )
        workload, attempt = workload_of(self._slice), 1
        if self._slice.state in ("queued", "deleting") or (
            self._slice.state == "stopped" and not workload.over
        ):
            raise Conflict(f"{self.name} has nothing to restart: {workload.reason}.")
        if workload.over:
            self._slice = await resubmit(services, self._slice, say)
        else:
            await keep_last_lines(services, self._slice)
            client = (await cluster_of(services, self._slice)).client
            from tpudeck.cloud.gke import changes

            attempt = await changes.restart(client, self._slice) + 1
            await memory.note_request(
                services, self._slice, "requested", "Asked for a restart", attempt
            )

        def decided(workload: Workload) -> bool:
            pods = [pod for pod in workload.latest.values() if pod.attempt >= attempt]
            stuck = any(pod.hindrance and pod.hindrance.action == "stop" for pod in pods)
            return (
                workload.over
                or stuck
                or sum(bool(pod.lives) for pod in pods) >= workload.workers
                or any(pod.attempt > attempt for pod in pods)
            )

        run = await self._until(decided, say)
        if run.state in ("failed", "stopped") or (
            run.why and run.why.ongoing and run.why.action == "stop"
        ):
            raise RunFailed(
                f"{self.name} did not start: {run.reason}. See `tpudeck why {self.name}`."
            )
        return run

    async def kill(self) -> RunView:
        run = await self._view()
        SliceView(self._slice, run=run).require_killable()
        return run

    async def catch_up(self, last: int | None = None) -> list[TpudeckError]:
        try:
            await self._refresh()
        except CloudError as error:
            return [error]
        copier, logs = Copier(self._services, self._slice), logs_of(self._slice)
        await copier.give_up_on_all_but(logs)
        return await copier.catch_up(logs, last)

    @asynccontextmanager
    async def copying(self) -> AsyncIterator[Following]:
        async with Following(self._services, self._slice, copy_logs=True) as following:
            yield following

    async def metrics(self, whole: set[object]) -> list[Metric]:
        """Only the worker that prints steps is copied for this."""
        services, slice = self._services, self._slice
        if self.id not in whole:
            news = await memory.recall(services, slice)
            if news.speaker is None and self._exists:
                news = await look(services, slice)
            copier, logs = Copier(services, slice), logs_of(slice)
            await copier.give_up_on_all_but(logs)
            missed = await copier.catch_up(
                [log for log in logs if log.pod.worker == news.speaker], None
            )
            if workload_of(slice).over and news.final and not missed:
                whole.add(self.id)
        return await metrics.read(services.archive, self.id)

    async def _refresh(self) -> bool:
        """Returns whether it still exists. A namesake is never taken for it."""
        if self._exists:
            seen = await self._services.inventory.get(self._slice.ref)
            if seen and seen.incarnation == self._slice.incarnation:
                self._slice = seen
                await memory.remember(self._services, seen, lambda news: news)
            else:
                self._slice, self._exists = as_deleted(self._slice), False
        return self._exists

    async def _view(self) -> RunView:
        return views.run(self._slice, await memory.recall(self._services, self._slice), time.time())

    async def _until(self, reached: Callable[[Workload], bool], say: Say) -> RunView:
        told = ""
        async with Following(self._services, self._slice, copy_logs=False) as following:
            while self._exists:
                await following.changed()
                self._slice, workload = following.slice, workload_of(following.slice)
                if reached(workload):
                    break
                news = f"{workload.state}, attempt {workload.attempt}"
                news += f": {workload.reason}" * bool(workload.reason)
                if (news := str(following.trouble or news)) != told:
                    say(told := news)
        return await self._view()
