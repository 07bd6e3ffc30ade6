"""Keep a courier running for as long as the run has a bucket."""

from __future__ import annotations

import asyncio
import contextlib
import sys

from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Assignment


class Dispatcher:
    def __init__(self, layout: Layout, archive: str) -> None:
        self._command = (sys.executable, "-I", "-S", archive, "courier", layout.root)
        self._process: asyncio.subprocess.Process | None = None
        self._task: asyncio.Task[None] | None = None
        self._closing = False

    @property
    def busy(self) -> bool:
        return self._process is not None and self._process.returncode is None

    def attend(self, run: Assignment | None) -> None:
        if run and run.depot and not self._closing and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._employ(run))

    def close(self) -> None:
        """Ask for one last delivery."""
        self._closing = True
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()

    async def _employ(self, run: Assignment) -> None:
        with contextlib.suppress(OSError):
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(*self._command, stdin=pipe)
            await self._process.communicate(wire.encode(run))
        await asyncio.sleep(1)
