"""Put an exit status into words."""

from __future__ import annotations

import signal


def describe_exit(code: int | None) -> str:
    if code is None:
        return "was lost with its runner or its host"
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"
