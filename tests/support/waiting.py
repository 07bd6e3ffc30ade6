"""Wait on conditions instead of sleeping."""

import asyncio
import inspect
import time


def until(condition, what, timeout=60, every=0.05):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout}s waiting for {what}"
        time.sleep(every)
    return value


async def eventually(condition, what, timeout=60):
    """Like `until`, inside an event loop; the condition may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"gave up after {timeout}s waiting for {what}"
        await asyncio.sleep(0.05)
