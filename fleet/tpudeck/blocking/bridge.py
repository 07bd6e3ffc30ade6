"""Call the async library from code that blocks, even inside a notebook's running event loop."""

import asyncio
import contextlib
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tpudeck.concurrency import cancel
from tpudeck.config.settings import Settings
from tpudeck.fleet import Fleet
from tpudeck.model.progress import Say
from tpudeck.model.text import inert

T = TypeVar("T")

_CLOSING_SECONDS = 15.0


class Bridge:
    """A Fleet on a thread of its own, which ends when this is dropped or Python exits."""

    def __init__(self, project: str | None, zone: str | None = None) -> None:
        self.fleet = Fleet(Settings.load(project), zone=zone)
        self._loop = loop = asyncio.new_event_loop()
        thread = threading.Thread(
            target=_serve, args=(loop, self.fleet), name="tpudeck", daemon=True
        )
        thread.start()
        weakref.finalize(self, _end, loop, thread)

    def call(self, work: Callable[[Fleet, Say], Awaitable[T]]) -> T:
        """Do the work, printing its progress from this thread. Ctrl-C cancels only the work."""
        said: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        async def perform() -> T:
            try:
                return await work(self.fleet, said.put)
            finally:
                said.put(None)

        future = asyncio.run_coroutine_threadsafe(perform(), self._loop)
        try:
            _print_until_done(said, None)
        except KeyboardInterrupt:
            future.cancel()
            with contextlib.suppress(queue.Empty):
                _print_until_done(said, _CLOSING_SECONDS)
            raise
        return future.result()


def _print_until_done(said: "queue.SimpleQueue[str | None]", patience: float | None) -> None:
    while (text := said.get(timeout=patience)) is not None:
        print(inert(text), flush=True)


def _serve(loop: asyncio.AbstractEventLoop, fleet: Fleet) -> None:
    loop.run_forever()
    try:
        loop.run_until_complete(fleet.__aexit__())
    except RuntimeError:
        if threading.main_thread().is_alive():  # at exit, Python has ended the thread pools first
            raise
    loop.run_until_complete(cancel(*asyncio.all_tasks(loop)))
    loop.close()


def _end(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(loop.stop)
    if thread is not threading.current_thread():
        thread.join(_CLOSING_SECONDS)
