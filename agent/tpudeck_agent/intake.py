"""Take in a small layer of code on the agent's socket, so that an edit starts no process."""

from __future__ import annotations

import base64
import hashlib
import os
from typing import Any

from tpudeck_agent import files, journal
from tpudeck_agent.server import Server


class Intake(Server):
    async def _perform(self, request: dict[str, Any], cursors: list[journal.Reader]) -> object:
        if request["op"] != "code":
            return await super()._perform(request, cursors)
        archive = base64.b64decode(request["data"])
        if (digest := hashlib.sha256(archive).hexdigest()) != request["digest"]:
            raise ValueError("the code does not match its checksum")
        os.makedirs(os.path.dirname(path := self._layout.code(digest)), exist_ok=True)
        files.replace(path, archive)
        return None
