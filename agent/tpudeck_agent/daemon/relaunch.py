"""The requests that make a relaunch quick.

`code` takes in a small layer, so that an edit starts no process. `forget` ends a request that waits
for news which nobody wants any more, and that each step of the next run would otherwise wake.
"""

from __future__ import annotations

import asyncio
import base64
import hashlib
import os
from typing import Any

from tpudeck_agent.daemon.server import Server
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.system import files


class Intake(Server):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._pending: dict[tuple[int, str], asyncio.Task[Any] | None] = {}

    async def _perform(self, request: dict[str, Any], cursors: list[journal.Reader]) -> object:
        op = request.get("op") if request.get("v") == wire.VERSION else None
        if op == "code":
            return self._store(base64.b64decode(request["data"]), request["digest"])
        if op == "forget":
            task = self._pending.get((id(cursors), str(request["which"])))
            return task is not None and task.cancel()
        key = id(cursors), str(request.get("id"))  # cursors and ids are a connection's own
        self._pending[key] = asyncio.current_task()
        try:
            return await super()._perform(request, cursors)
        finally:
            self._pending.pop(key, None)

    def _store(self, archive: bytes, digest: str) -> bool:
        if hashlib.sha256(archive).hexdigest() != digest:
            raise ValueError("the code does not match its checksum")
        os.makedirs(os.path.dirname(path := self._layout.code(digest)), exist_ok=True)
        files.replace(path, archive)
        return True
