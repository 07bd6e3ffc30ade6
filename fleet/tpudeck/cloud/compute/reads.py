"""Compute Engine's reads, as plain REST: Google's client takes two seconds and 150 MB to load."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from tpudeck.cloud.compute.paths import Json, leaf, path_of, seconds
from tpudeck.cloud.session import Apis
from tpudeck.errors import AuthError

T = TypeVar("T")

_AT_ONCE = 8


async def each(work: Iterable[Awaitable[T]]) -> list[T]:
    """A few at a time. All of them end before the first failure is raised."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(item: Awaitable[T]) -> T:
        async with slots:
            return await item

    outcomes = await asyncio.gather(*map(one, work), return_exceptions=True)
    if failure := next((o for o in outcomes if isinstance(o, BaseException)), None):
        raise failure
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


class Reads:
    def __init__(self) -> None:
        self._apis = Apis()

    async def get(self, path: str, **query: str) -> Json | None:
        """None only when Compute Engine says that there is no such thing."""
        return await self._apis.get(f"look up {leaf(path)}", "compute", path, **query)

    async def items(self, path: str, **query: str) -> list[Json]:
        return await self._apis.items(f"list {leaf(path)}", "compute", path, "items", **query)

    async def everywhere(
        self, project: str, kind: str, **query: str
    ) -> tuple[list[Json], set[str]]:
        """All of one kind, and the zones and regions that did not answer."""
        found: list[Json] = []
        silent: set[str] = set()
        doing, path = f"list the VMs of {project}", f"projects/{project}/aggregated/{kind}"
        query["returnPartialSuccess"] = "True"  # as gcloud sends it: discovery only recommends it
        while True:
            if (page := await self._apis.get(doing, "compute", path, **query)) is None:
                raise AuthError(f"Could not {doing}: there is no such project. Check its name.")
            silent.update(map(leaf, page.get("unreachables", ())))
            for place, scope in page.get("items", {}).items():
                found += scope.get(kind, ())
                if scope.get("warning", {}).get("code") == "UNREACHABLE":
                    silent.add(leaf(place))
            if not page.get("nextPageToken"):
                return found, silent
            query["pageToken"] = page["nextPageToken"]

    async def operations(self, place: str, field: str, *values: str) -> list[Json]:
        """Those of a zone or a region, oldest first. Google promises to keep them an hour."""
        wanted = " OR ".join(f'({field}="{value}")' for value in values)
        try:
            found = await self.items(f"{place}/operations", filter=wanted)
        except AuthError:
            return []  # someone who may only list VMs is still shown them
        found = [op for op in found if op.get(field) in values]
        return sorted(found, key=lambda op: seconds(op["insertTime"]))

    async def history(self, resource: Json) -> list[Json]:
        place = path_of(resource["selfLink"]).rsplit("/", 2)[0]
        found = await self.operations(place, "targetLink", resource["selfLink"])
        return [op for op in found if op.get("targetId") in (None, resource["id"])]
