"""Wait for the cloud to finish something."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tpudeck.concurrency import Backoff
from tpudeck.errors import CloudUnavailable

T = TypeVar("T")

_OUTAGE_SECONDS = 300.0


async def poll(look: Callable[[], Awaitable[T | None]]) -> T:
    """Ask ever more rarely, and return the first true answer. Sits out five minutes of outage."""
    backoff, answered = Backoff(0.2, 5.0, factor=1.3), time.monotonic()
    while True:
        try:
            if answer := await look():
                return answer
            answered = time.monotonic()
        except CloudUnavailable as error:
            if time.monotonic() - answered > _OUTAGE_SECONDS:
                raise CloudUnavailable(
                    f"{error} The request was accepted, and `tpudeck list` will show its outcome."
                ) from error
        await backoff.wait()
