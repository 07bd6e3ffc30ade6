"""Have a child look for the newest checkpoint, once for each attempt."""

from __future__ import annotations

import asyncio
import json
import sys

from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import COMPILED, Layout
from tpudeck_agent.protocol.wire import Assignment, Newest
from tpudeck_agent.system.wakeup import Bell


class Scout:
    def __init__(self, layout: Layout, bundle: str) -> None:
        self._command = (sys.executable, "-I", "-S", f"{bundle}/{COMPILED}", "newest", layout.root)
        self._bell = Bell(layout.agent_bell)
        self._looking: tuple[tuple[str, int], asyncio.Task[Newest]] | None = None

    def newest(self, run: Assignment, serial: int) -> Newest | None:
        """None until it is known."""
        if self._looking is None or self._looking[0] != (run.run_id, serial):
            self._looking = (run.run_id, serial), asyncio.create_task(self._look(run))
            self._looking[1].add_done_callback(lambda _: self._bell.ring())
        return self._looking[1].result() if self._looking[1].done() else None

    async def _look(self, run: Assignment) -> Newest:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(*self._command, stdin=pipe, stdout=pipe)
            return wire.decode(Newest, json.loads((await process.communicate(wire.encode(run)))[0]))
        except (OSError, ValueError):
            return Newest(trouble="The search for the newest checkpoint gave no answer")
