"""Keep the archive supplied with a run's lines while somebody looks at them, the newest first."""

import asyncio
import contextlib

from tpudeck.agents.bucket_logs import fetch
from tpudeck.agents.log_copy import catch_up
from tpudeck.agents.watch import RunWatch
from tpudeck.errors import CloudError, TpudeckError
from tpudeck.services import Services

FIRST_LINES = 200  # of each worker
_HEAD_START = 1.0


class Feed:
    def __init__(self, services: Services, run: str) -> None:
        self._services, self._run = services, run
        self._answered = asyncio.Event()
        self.to_come = 0  # earlier lines that are still to be copied
        self.trouble = ""  # why the bucket, or the cluster, cannot be read

    @property
    def asking(self) -> bool:
        """Whether the workers have yet to answer, or to fail to."""
        return not self._answered.is_set()

    async def serve(self) -> None:
        """Until cancelled, through restarts and recoveries."""
        services = self._services
        services.archive.defer_to_keepers()
        record = await services.runs.get(self._run, fresh=False)
        watch = RunWatch(services, record, copy_logs=True, patient=True)
        try:
            watch.spawn(self._fetch_from_each_incarnation(watch))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HEAD_START):
                    await self._answered.wait()
            watch.start()
            while True:
                journals = await services.archive.journals(self._run)
                self.to_come = sum(journal.head - journal.copied for journal in journals)
                watch.check()
                await asyncio.sleep(1)
        finally:
            await watch.close()

    async def complete(self) -> list[TpudeckError]:
        """Copy all that there is now. Returns why some may be missing."""
        return await catch_up(self._services, await self._services.runs.get(self._run, fresh=False))

    async def _fetch_from_each_incarnation(self, watch: RunWatch) -> None:
        """The last words of a slice that has gone are only in the bucket."""
        await catch_up(self._services, watch.record, last=FIRST_LINES)
        self._answered.set()
        fetched = None
        while True:
            if fetched != (now := (watch.record.slice.incarnation, watch.record.slice.state)):
                try:
                    await fetch(self._services, watch.record)
                    fetched, self.trouble = now, ""
                except CloudError as error:
                    self.trouble = str(error)
            await asyncio.sleep(3)
