"""Keep the archive supplied with a workload's lines while somebody looks at them."""

import asyncio

from tpudeck.errors import NotFound, TpudeckError
from tpudeck.runs.log_feed import FIRST_LINES, Feed
from tpudeck.runs.scheduled import ScheduledRun
from tpudeck.workloads import memory


class PodFeed(Feed):
    async def serve(self) -> None:
        run = await self._found()
        missed = await run.catch_up(FIRST_LINES)
        self.trouble = str(missed[0]) if missed else ""
        self._answered.set()
        async with run.copying() as following:
            while True:
                await asyncio.sleep(1)
                following.check()
                self.trouble = str(following.trouble or "")

    async def complete(self) -> list[TpudeckError]:
        return await (await self._found()).catch_up()

    async def _found(self) -> ScheduledRun:
        while True:
            try:
                return ScheduledRun(
                    self._services, await memory.slice_of(self._services, self._run)
                )
            except NotFound:  # the cockpit's first look at it is still under way
                await asyncio.sleep(0.2)
