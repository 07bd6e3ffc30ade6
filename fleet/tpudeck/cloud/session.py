"""Occasional calls to any of Google's APIs, as plain REST under one login."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tpudeck.concurrency import LOADING, in_thread

if TYPE_CHECKING:
    from tpudeck.cloud.rest import ApiCalls

T = TypeVar("T")
Json = dict[str, Any]


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind a CloudError, if Google answered at all."""
    code = getattr(error.__cause__, "code", None)
    return code if isinstance(code, int) else None


class Apis:
    """`doing` completes "Could not ...". Google's libraries are loaded and called in threads."""

    def __init__(self) -> None:
        self._calls: ApiCalls | None = None

    async def get(self, doing: str, service: str, path: str, **query: str) -> Json | None:
        """None only when the service says that there is no such thing."""
        return await self._call(lambda api: api.get(doing, service, path, query))

    async def items(self, doing: str, service: str, path: str, key: str, **query: str) -> list[Any]:
        """What is under `key` in every page."""
        return await self._call(lambda api: api.items(doing, service, path, key, query))

    async def send(
        self, doing: str, service: str, request: str, body: Json | None = None, **query: str
    ) -> Json:
        """Sent once. `request` is a method and a path, such as "POST b"."""
        return await self._call(lambda api: api.send(doing, service, request, body, query))

    async def account(self) -> str | None:
        """The email address of whoever is logged in, if the login tells it."""
        return await self._call(lambda api: api.account())

    async def _call(self, work: Callable[["ApiCalls"], T]) -> T:
        def load_and_work() -> T:
            with LOADING:
                from tpudeck.cloud.rest import ApiCalls

                self._calls = calls = self._calls or ApiCalls()
            return work(calls)

        return await in_thread(load_and_work)
