"""What the TPU API's collections share: versions, zones, lists and operations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.messages import ALPHA, MESSAGES, in_version
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud import limits, status
from tpudeck_emulator.cloud.accelerators import ZONES
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.operations import TPU_TYPES, Operation
from tpudeck_emulator.cloud.queued_resource import QueuedResource
from tpudeck_emulator.cloud.status import ApiError, Code, Json

ZONE_PATH = "/projects/{project}/locations/{zone}"


def served_in(version: str, *routes: Route) -> tuple[Route, ...]:
    """The routes under a version's prefix. Their handlers find it in `path["version"]`."""

    def versioned(route: Route) -> Route:
        return replace(
            route,
            path=f"/{version}{route.path}",
            handle=lambda asked: route.handle(
                replace(asked, path={**asked.path, "version": version})
            ),
        )

    return tuple(map(versioned, routes))


def served_in_both(*routes: Route) -> tuple[Route, ...]:
    return served_in("v2", *routes) + served_in(ALPHA, *routes)


def read(request: Request, message: str, where: str) -> Json:
    body: Json = wire.decode(in_version(request.path["version"], message), request.body, where)
    return body


def show(request: Request, message: str, resource: Json) -> Json:
    """A resource holds the fields of both versions. Give those of the one that was asked."""
    if request.path["version"] == ALPHA and "apiVersion" in resource:
        resource = resource | {"apiVersion": "V2_ALPHA1"}  # its enum has no V2
    kind = in_version(request.path["version"], message)
    return request.encode(kind, _known_fields(kind, resource))


def _known_fields(kind: Any, value: Any) -> Any:
    if isinstance(kind, list):
        return [_known_fields(kind[0], each) for each in value]
    if not (isinstance(kind, str) and kind in MESSAGES):
        return value
    fields = MESSAGES[kind]
    return {name: _known_fields(fields[name], value[name]) for name in value if name in fields}


def location(request: Request, zone: str) -> str:
    return request.project.identity.location(zone)


def zone_of(request: Request) -> str:
    if (zone := request.path["zone"]) not in ZONES:
        message = f"Location {zone} is not found or access is unauthorized."
        raise ApiError(Code.PERMISSION_DENIED, message)
    if request.project.faults.in_force("unreachable-zone", zone):
        raise status.unavailable()
    return zone


def list_in_zones(
    request: Request, field: str, message: str, everything: Mapping[str, Node | QueuedResource]
) -> Json:
    """A page of one zone's resources or, for the zone `-`, of all zones that answer."""
    zones = ZONES if request.path["zone"] == "-" else [zone_of(request)]
    silent = [zone for zone in zones if request.project.faults.in_force("unreachable-zone", zone)]
    heard = set(zones).difference(silent)
    found = {name: each for name, each in everything.items() if each.zone in heard}
    page = request.page(field, found, lambda each: show(request, message, each.resource()))
    return page | ({"unreachable": [location(request, zone) for zone in silent]} if silent else {})


def show_operation(request: Request, operation: Operation) -> Json:
    resource, version = operation.resource(), request.path["version"]
    types = TPU_TYPES.replace(".v2.", f".{version}.")
    resource["metadata"] = resource["metadata"] | {
        "@type": f"{types}OperationMetadata",
        "apiVersion": version,
    }
    if (kind := resource.get("response", {}).get("@type", "")).startswith(TPU_TYPES):
        message = kind.removeprefix(TPU_TYPES)
        shown = show(request, message, resource["response"])
        resource["response"] = {"@type": types + message, **shown}
    return resource


def once(request: Request, verb: str, act: Callable[[], Operation]) -> Json:
    """Act, unless this request ID has been acted on: then give the same operation again."""
    if not (request_id := request.query.get("requestId")):
        return show_operation(request, act())
    if not limits.REQUEST_ID.fullmatch(request_id):
        raise status.invalid(f'The request ID "{request_id}" must be a UUID.')
    answered, key = request.project.queue.answered, (verb, zone_of(request), request_id)
    if key not in answered:
        answered[key] = act()
    return show_operation(request, answered[key])
