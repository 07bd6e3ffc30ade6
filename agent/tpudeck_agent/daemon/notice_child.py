"""Send the leader's notices, one event at a time, so that they arrive in order."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time

from tpudeck_agent.gang.worker import Worker
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Event


class Herald:
    def __init__(self, worker: Worker, layout: Layout, archive: str) -> None:
        self._worker = worker
        self._command = (sys.executable, "-I", "-S", archive, "notify", layout.root)
        self._sending: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._sending is not None and not self._sending.done()

    def attend(self) -> None:
        if self._worker.memory.unsent and not self.busy:
            self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        """With no rest between two, in which an agent that is shutting down would leave."""
        with contextlib.suppress(OSError):  # what could not be ticked off is sent again later
            while unsent := self._worker.memory.unsent:
                await self._send(unsent[0])

    async def _send(self, event: Event) -> None:
        run = self._worker.memory.run
        assert run
        jobs = [wire.encode([url, run.name, event, run.slice]) for url in run.notify]
        problems = await asyncio.gather(*map(self._post, jobs))
        now = time.time()
        failures = [
            Event(
                f"{now:.6f}-{n}",
                "unsent",
                f"Webhook {n} missed a notice: {why}",
                event.attempt,
                now,
            )
            for n, why in enumerate(problems, 1)
            if why
        ]
        self._worker.sent(event, failures)

    async def _post(self, job: bytes) -> str:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *self._command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
            )
        except OSError as error:
            return f"the sender did not start ({error.strerror})"
        said = (await process.communicate(job))[0].decode()
        return said or ("the sender failed" if process.returncode else "")
