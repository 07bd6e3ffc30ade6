"""Ask the agent on this host, from one of its helper processes."""

from __future__ import annotations

import json
from typing import Any

from tpudeck_agent.daemon import relay
from tpudeck_agent.protocol import wire


class LocalClient:
    def __init__(self) -> None:
        self._stream = relay.connect().makefile("rwb")

    def ask(self, op: str, **fields: Any) -> Any:
        self._stream.write(wire.encode({"v": wire.VERSION, "id": 0, "op": op, **fields}) + b"\n")
        self._stream.flush()
        if not (line := self._stream.readline()):
            raise SystemExit("the agent has gone")
        if "error" in (reply := json.loads(line)):
            raise ValueError(reply["error"])
        return reply["result"]
