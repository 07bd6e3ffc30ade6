"""Translate between queued resources and slices. A request and its node are one incarnation."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from tpudeck.cloud.tpu import nodes as tpu_nodes
from tpudeck.model.slices import QUEUE, Slice, SliceRef, SliceState

_WAITING = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES")
_DEAD = ("SUSPENDING", "SUSPENDED", "FAILED")
_DEADLINE_EXCEEDED = 4
_EXPLAINED = (8, 13)  # no room or quota; preempted while it was being provisioned

Fields = dict[str, Any]


def path(ref: SliceRef, request: str) -> str:
    return f"{tpu_nodes.parent(ref)}/queuedResources/{request}"


def join(
    project: str, nodes: Iterable[Slice], requests: Iterable[Fields], now: float
) -> list[Slice]:
    """A node hides dead requests for its name; among requests alone, a live one hides the dead."""
    slices = {node.ref: node for node in nodes}
    alone: dict[SliceRef, Slice] = {}
    for request in sorted(
        requests, key=lambda r: (_state(r) not in _DEAD, r.get("createTime", ""))
    ):
        specs = request.get("tpu", {}).get("nodeSpec", [])
        if len(specs) != 1 or "multisliceParams" in specs[0]:
            continue  # its nodes are listed as they are
        *_, zone, _, name = request["name"].split("/")
        ref = SliceRef(project, zone, specs[0].get("nodeId") or name)
        if (node := slices.get(ref)) is None:
            alone[ref] = _to_slice(ref, request, None, now)
        elif node.queued_resource == name:
            slices[ref] = _to_slice(ref, request, node, now)
    return [*map(_unless_whole, slices.values()), *alone.values()]


def _unless_whole(node: Slice) -> Slice:
    """Mark a node whose request asks for other nodes too."""
    if not (request := node.queued_resource) or QUEUE in node.blueprint:
        return node
    why = (
        f"{node.ref.name} belongs to the queued resource {request}, along with other slices."
        " Recreate them with gcloud, and run without --recover."
    )
    remains = f"Its queued resource, {request}, holds quota until you delete that too."
    return replace(node, unable={"recreate": why}, remains=remains)


def _state(request: Fields) -> object:
    return request.get("state", {}).get("state")


def _to_slice(ref: SliceRef, request: Fields, node: Slice | None, now: float) -> Slice:
    wanted = {**request["tpu"]["nodeSpec"][0].get("node", {}), "name": tpu_nodes.path(ref)}
    base = node or tpu_nodes.from_fields(ref.project, wanted)
    queued_at = datetime.fromisoformat(
        request.get("createTime", "1970-01-01T00:00:00Z")
    ).timestamp()
    policy = request.get("queueingPolicy", {})
    patience = float(policy.get("validUntilDuration", "0s").removesuffix("s"))
    if until := policy.get("validUntilTime"):
        patience = max(datetime.fromisoformat(until).timestamp() - queued_at, 1)
    queue: Fields = {
        key: request[key] for key in ("spot", "guaranteed", "reservationName") if key in request
    }
    queue |= {"queueingPolicy": {"validUntilDuration": f"{patience:.0f}s"}} if patience else {}
    status, spot = request.get("state", {}), "spot" in request or base.pricing == "spot"
    error = status.get("failedData", {}).get("error", {})

    state: SliceState = "unknown"
    ending = None
    if _state(request) == "DELETING":
        state = "deleting"
    elif _state(request) == "FAILED":
        # Google documents no code for an expiry, so an unexplained failure goes by the clock.
        overdue = 0 < patience <= now - queued_at and error.get("code") not in _EXPLAINED
        late = error.get("code") == _DEADLINE_EXCEEDED or overdue
        state, ending = ("failed", "expired") if late else ("preempted", None)
    elif _state(request) in _DEAD:
        initiator = status.get("stateInitiator")
        by_google = initiator == "SERVICE" or (initiator != "USER" and spot)
        state, ending = ("preempted", None) if by_google else ("failed", "deleted")
    elif node and node.state != "deleting":  # who is deleting it shows only once it is suspended
        state = node.state
    elif not node and _state(request) in (*_WAITING, "PROVISIONING"):
        state = "queued" if _state(request) in _WAITING else "creating"
    return replace(
        base,
        incarnation=f"queued-{queued_at:.3f}",
        state=state,
        pricing="spot" if spot else "reserved" if "reservationName" in request else base.pricing,
        created=base.created or queued_at,
        blueprint={**base.blueprint, QUEUE: queue},
        queued_resource=request["name"].rpartition("/")[2],
        ending=ending,
        stoppable=False,
        note=error.get("message", ""),
    )
