"""Keep a warden running for as long as the run has guards, and pass on what it says."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from tpudeck_agent.gang.worker import Worker
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Assignment, Post

_STALE_AFTER = 12.0  # two of its looks


class Sentry:
    def __init__(
        self, worker: Worker, layout: Layout, archive: str, wake: Callable[[], None]
    ) -> None:
        self._worker, self._wake = worker, wake
        self._command = (sys.executable, "-I", "-S", archive, "warden", layout.root)
        self._task: asyncio.Task[None] | None = None
        self._heard = 0.0

    def attend(self) -> None:
        worker, run = self._worker, self._worker.memory.run
        if run and run.guard and worker.report and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._employ(run))
        if worker.standing.idle and time.monotonic() - self._heard > _STALE_AFTER:
            worker.standing = replace(worker.standing, idle=False)  # unknown use is not idle

    async def _employ(self, run: Assignment) -> None:
        with contextlib.suppress(OSError, ValueError):
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*self._command, stdin=pipe, stdout=pipe)
            assert process.stdin and process.stdout
            process.stdin.write(wire.encode(run))
            process.stdin.close()
            async for line in process.stdout:
                self._hear(run, wire.decode(Post, json.loads(line)))
            await process.wait()
        await asyncio.sleep(1 if self._is_current(run) else 0)
        self._wake()

    def _is_current(self, run: Assignment) -> bool:
        held = self._worker.memory.run
        return held is not None and held.run_id == run.run_id

    def _hear(self, run: Assignment, post: Post) -> None:
        worker, self._heard = self._worker, time.monotonic()
        if not self._is_current(run):
            return
        if post.event or post.standing != worker.standing:
            self._wake()
        worker.standing, worker.spent = post.standing, post.spent
        if post.event:
            with contextlib.suppress(OSError):
                worker.announce(post.event)
