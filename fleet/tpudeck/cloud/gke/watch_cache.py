"""A copy of one collection of a cluster, which a watch can keep up to date."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar

import msgspec

from tpudeck.cloud.gke.client import STREAM_SECONDS, Client, Query, Refused
from tpudeck.cloud.gke.objects import Object
from tpudeck.errors import CloudError

T = TypeVar("T", bound=Object)

_EXPIRED = 410
_RETRY_SECONDS = 2.0
_WITHOUT_A_WATCH = 10.0  # between listings, for one who may list but not watch


class _Change(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Failure(msgspec.Struct):
    code: int = 500
    message: str = ""


class WatchCache(Generic[T]):
    def __init__(self, client: Client, path: str, kind: type[T], query: Query) -> None:
        self._client, self._path, self._kind, self._query = client, path, kind, query
        self._version, self._heard = "", 0.0
        self.objects: dict[str, T] = {}  # by uid
        self.error: CloudError | None = None  # why they may be out of date

    @property
    def is_stale(self) -> bool:
        """Whether the server has been silent too long, as it seems after this machine slept."""
        return time.time() - self._heard > STREAM_SECONDS

    async def load(self) -> None:
        found, self._version = await self._client.every(self._path, self._kind, self._query)
        self.objects, self.error = {each.metadata.uid: each for each in found}, None
        self._heard = time.time()

    async def keep(self, changed: Callable[[], None]) -> None:
        """Keep the copy up to date after `load`, until cancelled.

        A watch that breaks is taken up where it was. One that has expired, or breaks again at once,
        is made good by a listing, since nothing else would show what was deleted meanwhile.
        """
        broke_at = None
        while True:
            try:
                await self._watch(changed)
                broke_at, self._heard = None, time.time()
                await asyncio.sleep(0.1)
                continue
            except Refused as error:
                await asyncio.sleep(0.1 if error.code == _EXPIRED else _WITHOUT_A_WATCH)
            except CloudError:
                await asyncio.sleep(0.5)
                is_again, broke_at = broke_at == self._version, self._version
                if not is_again and not self.is_stale:
                    continue
            while not await self._reload(changed):
                await asyncio.sleep(_RETRY_SECONDS)

    async def _reload(self, changed: Callable[[], None]) -> bool:
        try:
            await self.load()
        except CloudError as error:
            self.error = error
        changed()
        return self.error is None

    async def _watch(self, changed: Callable[[], None]) -> None:
        """Apply one watch's changes. It is to end before its silence would seem a broken link."""
        query = {**self._query, "watch": "true", "allowWatchBookmarks": "true"}
        query |= {"resourceVersion": self._version, "timeoutSeconds": f"{STREAM_SECONDS - 15:.0f}"}
        decode = self._client.decode
        async with aclosing(self._client.lines(self._path, query)) as batches:
            async for lines in batches:
                for change in (decode(line, _Change) for line in lines):
                    if change.type == "ERROR":
                        failure = decode(change.object, _Failure)
                        raise Refused(failure.message, failure.code)
                    about = decode(change.object, Object).metadata
                    if change.type == "DELETED":
                        self.objects.pop(about.uid, None)
                    elif change.type != "BOOKMARK":
                        self.objects[about.uid] = decode(change.object, self._kind)
                    self._version = about.resource_version
                    if change.type != "BOOKMARK":
                        changed()
