"""Ask the agent on this host, from one of its child processes."""

import json
from typing import Any

from tpudeck_agent.protocol import relay, wire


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

    def status(self, since: int | None = None, wait: float = 0.0) -> wire.Status:
        """Return the status, waiting up to `wait` seconds for its `change` to pass `since`."""
        return wire.decode(wire.Status, self.ask("status", since=since, wait=wait))

    def reports(self) -> list[wire.Report]:
        """Return the report of each worker that this one hears. A follower hears none."""
        return [wire.decode(wire.Report, report) for report in self.ask("roll")]
