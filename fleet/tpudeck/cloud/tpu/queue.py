"""Translate between queued resources and slices. A request and its node are one incarnation."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from tpudeck.cloud.additions import with_discovery_token
from tpudeck.cloud.session import Json
from tpudeck.cloud.tpu import multislice, nodes
from tpudeck.model import accelerators
from tpudeck.model.slices import FLEX_START_MOST, QUEUE, Pricing, Slice, SliceRef, SliceState

ALPHA = "tpu/v2alpha1"  # the version of the API that has flex-start

_WAITING = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES")
_DEAD = ("SUSPENDING", "SUSPENDED", "FAILED")
_DEADLINE_EXCEEDED = 4
_EXPLAINED = (8, 13)  # no room or quota; preempted while it was being provisioned
_ANY_RESERVATION = "-"


def path(ref: SliceRef, request: str) -> str:
    return f"{nodes.parent(ref)}/queuedResources/{request}"


def join(project: str, found: Iterable[Slice], requests: Iterable[Json], now: float) -> list[Slice]:
    """Pair nodes with their requests. A node, or else a live request, hides dead namesakes."""
    slices = {node.ref: node for node in found}
    alone: dict[SliceRef, Slice] = {}
    dead_first = sorted(requests, key=lambda r: (_state(r) not in _DEAD, r.get("createTime", "")))
    for request in dead_first:
        if (asked := multislice.asked_for(request)) is None:
            continue  # its nodes are listed as they are
        *_, zone, _, name = request["name"].split("/")
        ref, count = SliceRef(project, zone, asked[0]), asked[1]
        if count > 1 and ref not in slices:
            named = filter(None, map(slices.get, multislice.members(ref, count)))
            if own := [slices.pop(node.ref) for node in named if node.queued_resource == name]:
                slices[ref] = multislice.as_one(ref, own, count)
        if (node := slices.get(ref)) is None:
            alone[ref] = _to_slice(ref, count, request, None, now)
        elif node.queued_resource == name:
            slices[ref] = _to_slice(ref, count, request, node, now)
    without_nodes = [alone[ref] for ref in alone if ref not in slices]
    return [*map(_marked_if_shared, slices.values()), *without_nodes]


def to_request(ref: SliceRef, blueprint: Json, lineage: str) -> Json:
    """Build a queued resource: in the fields of v2alpha1 for flex-start, and otherwise of v2."""
    apart = ("schedulingConfig", multislice.COUNT)
    node = {key: value for key, value in blueprint.items() if key not in apart}
    spec: Json = {"parent": nodes.parent(ref)}
    if (count := blueprint.get(multislice.COUNT, 1)) > 1:
        field = "multiNodeParams" if is_flex_start(blueprint[QUEUE]) else "multisliceParams"
        spec[field] = {"nodeCount": count, "nodeIdPrefix": ref.name}
        kind = accelerators.recognise(node.get("acceleratorType", ""))
        hosts = kind.hosts if kind else nodes.hosts_of_shape(node)
        node = with_discovery_token(node, count * hosts)
    else:
        spec["nodeId"] = ref.name
    spec["node"] = nodes.to_fields(ref, node, lineage)
    fields = {**blueprint[QUEUE], "tpu": {"nodeSpec": [spec]}}
    if blueprint.get("schedulingConfig", {}).get("reserved"):
        fields.setdefault("reservationName", _ANY_RESERVATION)
    if fields.get("reservationName") == _ANY_RESERVATION:
        fields["reservationName"] = f"{nodes.parent(ref)}/reservations/-"
    elif fields.get("reservationName", "").endswith("/-"):  # a failover may have changed the zone
        here = f"/locations/{ref.zone}"
        fields["reservationName"] = re.sub("/locations/[^/]+", here, fields["reservationName"])
    return fields


def id_for(ref: SliceRef, token: str) -> str:
    """Name a request uniquely, so that a late delete of an earlier one cannot hit it."""
    return f"{ref.name[:56]}-{token[:6]}"


def is_flex_start(request: Json) -> bool:
    return request.get("provisioningModel") == "FLEX_START"


def _marked_if_shared(node: Slice) -> Slice:
    """Mark a node whose request asks for other nodes too."""
    if not (request := node.queued_resource) or QUEUE in node.blueprint:
        return node
    why = (
        f"{node.ref.name} belongs to the queued resource {request}, along with other slices."
        " Recreate them with gcloud, and run without --recover."
    )
    remains = f"Its queued resource, {request}, holds quota until you delete that too."
    return replace(node, unable={"recreate": why}, remains=remains)


def _state(request: Json) -> object:
    return request.get("state", {}).get("state")


def _error(request: Json) -> Json:
    return dict(request.get("state", {}).get("failedData", {}).get("error", {}))


def _slice_state(
    request: Json, node: Slice | None, pricing: Pricing, overdue: bool
) -> tuple[SliceState, Literal["expired", "deleted"] | None]:
    """Return the slice's state, and how it ended if it has failed."""
    state, code = _state(request), _error(request).get("code")
    if state == "DELETING":
        return "deleting", None
    if state == "FAILED":
        # Google documents no code for an expiry, so an unexplained failure goes by the clock.
        late = code == _DEADLINE_EXCEEDED or (overdue and code not in _EXPLAINED)
        return ("failed", "expired") if late else ("preempted", None)
    if state in _DEAD:
        initiator, interruptible = request["state"].get("stateInitiator"), ("spot", "flex-start")
        by_google = initiator == "SERVICE" or (initiator != "USER" and pricing in interruptible)
        return ("preempted", None) if by_google else ("failed", "deleted")
    if node:  # who is deleting it shows only once it is suspended
        return "unknown" if node.state == "deleting" else node.state, None
    if state == "PROVISIONING":
        return "creating", None
    return "queued" if state in _WAITING else "unknown", None


def _tier(request: Json, of_node: Pricing) -> tuple[Pricing, Json]:
    """Return its pricing, and the fields that ask for it again. v2 takes others as on demand."""
    model, guaranteed = request.get("provisioningModel"), request.get("guaranteed", {})
    if is_flex_start(request):
        longest = request.get("runDuration", {}).get("maxRunDuration", f"{FLEX_START_MOST:.0f}s")
        duration = {"maxRunDuration": longest}
        return "flex-start", {"provisioningModel": model, "runDuration": duration}
    if "spot" in request or "bestEffort" in request or model == "SPOT" or of_node == "spot":
        return "spot", {"spot": {}}
    fields: Json = {
        key: request[key] for key in ("guaranteed", "reservationName") if key in request
    }
    if "reservationName" in fields or guaranteed.get("reserved") or model == "RESERVATION_BOUND":
        return "reserved", {"reservationName": _ANY_RESERVATION} | fields
    return of_node, fields


def _end(request: Json, began: float) -> float | None:
    """Return when it ends: a few minutes early, as Google counts from the end of provisioning."""
    limit = request.get("runDuration", {})
    if moment := limit.get("terminationTime"):
        return datetime.fromisoformat(moment).timestamp()
    longest = limit.get("maxRunDuration")
    return began + float(longest.removesuffix("s")) if longest else None


def _to_slice(ref: SliceRef, count: int, request: Json, node: Slice | None, now: float) -> Slice:
    wanted = {**request["tpu"]["nodeSpec"][0].get("node", {}), "name": nodes.path(ref)}
    base = node or nodes.from_fields(ref.project, wanted)
    made = request.get("createTime", "1970-01-01T00:00:00Z")
    queued_at = datetime.fromisoformat(made).timestamp()
    policy = request.get("queueingPolicy", {})
    wait = float(policy.get("validUntilDuration", "0s").removesuffix("s"))
    if until := policy.get("validUntilTime"):
        wait = max(datetime.fromisoformat(until).timestamp() - queued_at, 1)
    pricing, queue = _tier(request, base.pricing)
    queue |= {"queueingPolicy": {"validUntilDuration": f"{wait:.0f}s"}} if wait else {}
    overdue = 0 < wait <= now - queued_at
    state, ending = _slice_state(request, node, pricing, overdue)
    return replace(
        base,
        incarnation=f"queued-{queued_at:.3f}",
        state=state,
        pricing=pricing,
        count=count,
        hosts=len(base.endpoints) or base.hosts * count,
        created=base.created or queued_at,
        blueprint={**base.blueprint, QUEUE: queue}
        | ({multislice.COUNT: count} if count > 1 else {}),
        queued_resource=request["name"].rpartition("/")[2],
        ending=ending,
        stoppable=False,
        ends=_end(request, node.created) if node and node.created and state == "ready" else None,
        note=_error(request).get("message", ""),
        failure_code=_error(request).get("code"),
        in_transition=_state(request) in ("PROVISIONING", "SUSPENDING"),
    )
