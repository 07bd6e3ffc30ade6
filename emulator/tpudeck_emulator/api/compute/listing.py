"""Compute Engine's lists: of one scope, or aggregated over all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from tpudeck_emulator.api.compute import filters
from tpudeck_emulator.api.compute.calls import PROJECT, read, scope_of
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud import status
from tpudeck_emulator.cloud.accelerators import REGIONS
from tpudeck_emulator.cloud.compute.engine import Engine
from tpudeck_emulator.cloud.compute.errors import invalid_field
from tpudeck_emulator.cloud.compute.machine_types import ZONES
from tpudeck_emulator.cloud.compute.resources import Collection, plural
from tpudeck_emulator.cloud.status import Json

LISTING = ("maxResults", "pageToken", "filter", "orderBy", "returnPartialSuccess")
AGGREGATING = (*LISTING, "includeAllScopes")
ALL_ZONES = [f"zones/{zone}" for zone in ZONES]
ALL_REGIONS = [f"regions/{region}" for region in REGIONS]
_A_PAGE = 500
_NEWEST_FIRST = "creationTimestamp desc"

Source = Callable[[Engine], Collection[Any]]


def page(request: Request, items: Iterable[Json], field: str = "items") -> Json:
    """One page of those that pass the filter."""
    passes, order = filters.parse(request.query.get("filter", "")), request.query.get("orderBy")
    if order not in (None, "", "name", _NEWEST_FIRST):
        raise invalid_field("orderBy", order, f"Must be name or {_NEWEST_FIRST}.")
    if (size := request.query.get("maxResults", "0")).isdecimal() and int(size) > _A_PAGE:
        raise invalid_field("maxResults", size, f"Must be {_A_PAGE} at most.")

    def key(index: int, item: Json) -> str:
        made = item.get("creationTimestamp") or item.get("insertTime")
        age = ""
        if made and order == _NEWEST_FIRST:
            age = f"{10**11 - datetime.fromisoformat(made).timestamp():016.3f}"
        return f"{age}{item.get('selfLink', f'{index:09}')}"

    passing = {key(index, item): item for index, item in enumerate(items) if passes(item)}
    return request.page(field, passing, dict, _A_PAGE)


def in_scope(request: Request, kind: str, items: Iterable[Json]) -> Json:
    return _heading(request, f"{kind}List", f"{scope_of(request)}/{plural(kind)}") | page(
        request, items
    )


def aggregated(request: Request, kind: str, scopes: Sequence[str], items: Iterable[Json]) -> Json:
    """Every scope is named on every page, with a warning where it has nothing."""
    site, faults = request.project.compute.site, request.project.faults
    silent = [
        scope
        for scope in scopes
        if scope in ALL_ZONES and faults.in_force("unreachable-zone", scope.partition("/")[2])
    ]
    if silent and request.query.get("returnPartialSuccess") == "false":
        raise status.unavailable()

    def scope_of_item(item: Json) -> str:
        return str(item["selfLink"]).removeprefix(site.link("")).rsplit("/", 2)[0]

    reply = page(request, (item for item in items if scope_of_item(item) not in silent))
    found: dict[str, Json] = {}
    for item in reply.get("items", []):
        found.setdefault(scope_of_item(item), {plural(kind): []})[plural(kind)].append(item)
    reply["items"] = {
        scope: found.get(scope) or _warning(scope, scope in silent) for scope in scopes
    }
    if silent:
        reply["unreachables"] = silent
    return _heading(request, f"{kind}AggregatedList", f"aggregated/{plural(kind)}") | reply


def member(request: Request, source: Source) -> Any:
    """The resource that the path names."""
    return source(request.project.compute).get(scope_of(request), request.path["id"])


def reading(name: str, scope_path: str, kind: str, source: Source) -> Iterator[Route]:
    """The `get` and `list` of a collection."""

    def listed(request: Request) -> Json:
        scope, everything = scope_of(request), source(request.project.compute)
        return in_scope(
            request, kind, (each.resource() for each in everything if each.scope == scope)
        )

    path = f"{scope_path}/{plural(kind)}"
    yield read(f"{name}.list", path, listed, LISTING)
    yield read(f"{name}.get", path + "/{id}", lambda request: member(request, source).resource())


def aggregating(name: str, kind: str, scopes: Sequence[str], source: Source) -> Route:
    def listed(request: Request) -> Json:
        everything = source(request.project.compute)
        return aggregated(request, kind, scopes, (each.resource() for each in everything))

    return read(
        f"{name}.aggregatedList", f"{PROJECT}/aggregated/{plural(kind)}", listed, AGGREGATING
    )


def _heading(request: Request, kind: str, path: str) -> Json:
    site = request.project.compute.site
    return {"kind": f"compute#{kind}", "id": site.name(path), "selfLink": site.link(path)}


def _warning(scope: str, is_silent: bool) -> Json:
    code, message = "NO_RESULTS_ON_PAGE", f"There are no results for scope '{scope}' on this page."
    if is_silent:
        code, message = "UNREACHABLE", f"The scope '{scope}' is unreachable."
    data = [{"key": "scope", "value": scope}]
    return {"warning": {"code": code, "message": message, "data": data}}
