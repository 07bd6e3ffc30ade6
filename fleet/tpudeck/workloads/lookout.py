"""Keep a cockpit's workloads supplied with what their logs say, without ever holding a frame."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from tpudeck.concurrency import cancel
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.workloads.looking import look
from tpudeck.workloads.memory import News, recall, run_id, workload_of

_EVERY = 5.0
_LOGS_A_SECOND = 8  # for all live workloads together; twice as many for the one in focus


def landmark(slice: Slice) -> object:
    """It changes when something has happened that is worth a look at once."""
    workload = workload_of(slice)
    return workload.state, workload.attempt, workload.failed_attempt, workload.eviction


@dataclass
class _Post:
    news: News = News()
    task: asyncio.Task[News] | None = None
    landmark: object = None
    looked: float = -math.inf


class Lookout:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._posts: dict[str, _Post] = {}
        self._live = 0

    def news(self, slice: Slice, fresh: bool, focus: str | None) -> News:
        """The latest there is. If more is due, it is sent for."""
        post, workload = self._posts.setdefault(run_id(slice), _Post()), workload_of(slice)
        if (task := post.task) and task.done():
            post.task, post.looked = None, time.monotonic()
            post.news = task.result()
        focused = focus == run_id(slice)
        every = max(_EVERY, self._live / _LOGS_A_SECOND)
        every = max(min(workload.workers, 64) / (2 * _LOGS_A_SECOND), 2) if focused else every
        changed = post.landmark != (now := (landmark(slice), fresh, focused))
        idle = post.news.final or not fresh or not workload.pods
        if not post.task and (changed or (not idle and time.monotonic() - post.looked >= every)):
            work = look(self._services, slice, focused) if fresh else recall(self._services, slice)
            post.landmark, post.task = now, asyncio.create_task(work)
        return post.news

    async def keep_only(self, slices: Iterable[Slice]) -> None:
        kept = {run_id(slice): slice for slice in slices}
        self._live = sum(slice.state == "ready" for slice in kept.values())
        dropped = [self._posts.pop(run) for run in self._posts.keys() - kept.keys()]
        await cancel(*(post.task for post in dropped if post.task))

    async def close(self) -> None:
        await self.keep_only(())
