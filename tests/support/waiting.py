"""Wait on conditions instead of sleeping."""

import asyncio
import inspect
import time


def until(condition, what, timeout=60, every=0.05):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"gave up after {timeout}s waiting for {what}"
        time.sleep(_pause(began, every))


async def eventually(condition, what, timeout=60):
    """Like `until`, inside an event loop; the condition may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"gave up after {timeout}s waiting for {what}"
        await asyncio.sleep(_pause(began, 0.05))


def _pause(began, least):
    """Longer after a costly look, so that looking leaves the cores to what is waited for."""
    return max(least, min(10 * (time.monotonic() - began), least + 0.25))
