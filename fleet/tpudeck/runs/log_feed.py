"""Keep the archive supplied with a run's lines while somebody reads them, from any source."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from tpudeck.concurrency import cancel
from tpudeck.errors import TpudeckError
from tpudeck.logs.archive import Archive
from tpudeck.runs.log_sources import Copying, LogSource

_FIRST_LINES = 200  # of each worker


async def follow(archive: Archive, source: LogSource, browsing: bool) -> AsyncGenerator[Copying]:
    """Copy new lines through restarts and recoveries, and yield at intervals how that stands."""
    archive.defer_to_keepers()
    async with source.copying(browsing) as copying:
        while True:
            yield copying
            copying.check()
            await asyncio.sleep(1 if browsing else 0.1)


class Feed:
    """Follows a run for a screen that scrolls through its archive. The newest lines come first."""

    def __init__(self, archive: Archive, find: Callable[[], Awaitable[LogSource]]) -> None:
        self._archive, self._find = archive, find
        self._answered = asyncio.Event()
        self.to_come = 0  # earlier lines that are still to be copied
        self.trouble = ""  # why the bucket, or the cluster, cannot be read

    @property
    def asking(self) -> bool:
        """Whether the workers have yet to answer, or to fail to."""
        return not self._answered.is_set()

    async def serve(self) -> None:
        """Follow until cancelled."""
        source = await self._find()
        newest = asyncio.create_task(source.catch_up(_FIRST_LINES))
        newest.add_done_callback(lambda _: self._answered.set())
        try:
            await asyncio.wait([newest], timeout=source.head_start)
            async with aclosing(follow(self._archive, source, browsing=True)) as states:
                async for copying in states:
                    self.to_come = await copying.to_come(self._archive)
                    self.trouble = str(next(iter(copying.troubles.values()), ""))
                    if newest.done():
                        newest.result()
        finally:
            await cancel(newest)

    async def complete(self) -> list[TpudeckError]:
        """Copy all that there is now. Returns why some may be missing."""
        return await (await self._find()).catch_up()
