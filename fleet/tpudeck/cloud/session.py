"""Calls to any of Google's APIs, as plain REST under one login.

This module loads nothing slow. Google's libraries are imported in a thread, at the first call.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import CloudError

if TYPE_CHECKING:
    from tpudeck.cloud.rest import Rest

T = TypeVar("T")
Json = dict[str, Any]

_AT_ONCE = 8


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, if the server answered and was not asked again."""
    code = getattr(error.__cause__ or error, "code", None)
    return code if isinstance(code, int) else None


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for the CloudErrors that have one of these HTTP statuses."""
    try:
        yield
    except CloudError as error:
        if status_of(error) not in statuses:
            raise


async def each(work: Iterable[Awaitable[T]]) -> list[T]:
    """Make calls a few at a time. All of them end before the first failure is raised."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(item: Awaitable[T]) -> T:
        async with slots:
            return await item

    tasks = [asyncio.create_task(one(item)) for item in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


class Session:
    """`doing` completes "Could not ...". `service` is as for `endpoints.endpoint`."""

    def __init__(self) -> None:
        self._rest: Rest | None = None

    def rest(self) -> "Rest":
        """Return the blocking half of the session. Call it in a thread, as it may load it."""
        if self._rest is None:
            with LOADING:
                from tpudeck.cloud.rest import Rest

                self._rest = self._rest or Rest()
        return self._rest

    async def call(self, work: Callable[["Rest"], T]) -> T:
        """Do blocking work in a thread."""
        return await in_thread(lambda: work(self.rest()))

    async def load(self, service: str) -> None:
        """Import Google's client of a service, so that the first change need not wait for it."""
        await self.call(lambda rest: rest.library(service))

    async def get(self, doing: str, service: str, path: str, **query: str) -> Json | None:
        """Read one resource. Returns None only when the service says that there is none."""
        with suppress_status(404):
            return await self.call(lambda rest: rest.read(doing, service, f"GET {path}", query))
        return None

    async def pages(self, doing: str, service: str, path: str, **query: str) -> list[Json]:
        return await self.call(lambda rest: rest.pages(doing, service, path, query))

    async def items(self, doing: str, service: str, path: str, key: str, **query: str) -> list[Any]:
        """Return what is under `key` in every page."""
        pages = await self.pages(doing, service, path, **query)
        return [item for page in pages for item in page.get(key, ())]

    async def send(
        self, doing: str, service: str, request: str, body: Json | None = None, **query: str
    ) -> Json:
        """Send a request once. `request` is a method and a path, such as "POST b"."""
        return await self.call(lambda rest: rest.send(doing, service, request, body, query))

    async def account(self) -> str | None:
        """Return the email address of whoever is logged in, if the login tells it."""
        return await self.call(lambda rest: rest.account())
