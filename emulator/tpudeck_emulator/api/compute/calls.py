"""What Compute Engine's methods share: scopes, permissions, request IDs and ordered failures."""

from collections.abc import Awaitable, Callable

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud import limits, status
from tpudeck_emulator.cloud.accelerators import REGIONS
from tpudeck_emulator.cloud.compute.errors import OperationError, invalid_field
from tpudeck_emulator.cloud.compute.machine_types import ZONES
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.status import Json, ReasonError

PROJECT = "/compute/v1/projects/{project}"
ZONE, REGION, GLOBAL = (
    PROJECT + scope for scope in ("/zones/{zone}", "/regions/{region}", "/global")
)


def scope_of(request: Request) -> str:
    """`zones/Z`, `regions/R` or `global`."""
    for kind, known in (("zone", ZONES), ("region", REGIONS)):
        if place := request.path.get(kind):
            if place not in known:
                raise invalid_field(kind, place, f"Unknown {kind}.")
            if kind == "zone" and request.project.faults.in_force("unreachable-zone", place):
                raise status.unavailable()
            return f"{kind}s/{place}"
    return "global"


def place_of(request: Request) -> str:
    """The name of the zone or region."""
    return scope_of(request).partition("/")[2]


def body_of(request: Request, message: str) -> Json:
    body: Json = wire.decode(f"compute.{message}", request.body, "resource")
    return body


def read(
    name: str,
    path: str,
    handle: Callable[[Request], Json | Awaitable[Json]],
    parameters: tuple[str, ...] = (),
    method: str = "GET",
) -> Route:
    """`name` is the method's, such as `instances.get`."""

    def checked(request: Request) -> Json | Awaitable[Json]:
        _require_permission(request, name)
        if (sabotage := request.project.compute.sabotage.get(name)) and sabotage.strikes():
            raise sabotage.refusal(name)
        return handle(request)

    return Route(method, path, checked, parameters, name=name)


def change(
    name: str, path: str, act: Callable[[Request], Operation], parameters: tuple[str, ...] = ()
) -> Route:
    """A method that answers with an operation. A repeated request ID gets the first one again."""
    verb = name.partition(".")[2]

    def once(request: Request) -> Json:
        _require_permission(request, name)
        engine, request_id = request.project.compute, request.query.get("requestId", "")
        if request_id and not (limits.REQUEST_ID.fullmatch(request_id) and request_id.strip("0-")):
            raise invalid_field("requestId", request_id, "Must be a UUID other than zero.")
        if (key := (f"{name} {scope_of(request)}", request_id)) in engine.answered:
            return engine.answered[key].resource()
        if not ((sabotage := engine.sabotage.get(name)) and sabotage.strikes()):
            operation = act(request)
        elif sabotage.in_operation:
            operation = _doomed(request, path, verb, sabotage.refusal(name))
        else:
            raise sabotage.refusal(name)
        operation.fields["user"] = request.caller.email
        if request_id:
            operation.fields["clientOperationId"] = request_id
            engine.answered[key] = operation
        return operation.resource()

    method = "DELETE" if verb == "delete" else "POST"
    may_lose_reply = verb in ("insert", "delete")
    return Route(method, path, once, ("requestId", *parameters), may_lose_reply, name=name)


def _doomed(request: Request, path: str, verb: str, refusal: ReasonError) -> Operation:
    async def work() -> None:
        raise OperationError(refusal.http, "INTERNAL_ERROR", str(refusal))

    engine = request.project.compute
    target = path.removeprefix(f"{PROJECT}/").removesuffix(f"/{verb}").format_map(request.path)
    if verb == "insert" and isinstance(request.body, dict):
        target += f"/{request.body.get('name')}"
    names = {"targetLink": engine.site.link(target)}
    return engine.operations.add(Operation(engine.site, scope_of(request), verb, names, work()))


_VERBS = {
    "insert": "create",
    "aggregatedList": "list",
    "wait": "get",
    "listManagedInstances": "list",
    "listErrors": "list",
    "resize": "update",
}


def _require_permission(request: Request, name: str) -> None:
    collection, _, verb = name.partition(".")
    for regional, shared in (("regionInstance", "instance"), ("regionAuto", "auto")):
        collection = collection.replace(regional, shared)
    permission = f"compute.{collection}.{_VERBS.get(verb, verb)}"
    if not request.caller.may(permission):
        message = f"Required '{permission}' permission for 'projects/{request.project.identity.id}'"
        raise ReasonError(403, "forbidden", message)
