"""The nodes of one multislice request, as one slice whose workers count across them all."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tpudeck.model.slices import Slice, SliceRef, SliceState

COUNT = "nodeCount"  # in a blueprint, beside the fields of one node
_WORST_FIRST: tuple[SliceState, ...] = ("preempted", "failed", "deleting", "creating", "ready")


def asked_for(request: dict[str, Any]) -> tuple[str, int] | None:
    """Return the name and count of a request's slice, or None if its nodes are unrelated.

    A multislice is sent as one spec with a count, and read back as a spec for each node.
    """
    specs, its_id = request.get("tpu", {}).get("nodeSpec", []), request["name"].rpartition("/")[2]
    if len(specs) == 1:
        several = specs[0].get("multisliceParams") or specs[0].get("multiNodeParams") or {}
        name = specs[0].get("nodeId") or several.get("nodeIdPrefix") or its_id
        return name, int(several.get("nodeCount", 1))
    names = {spec.get("nodeId", "") for spec in specs}
    prefix = min(names, default="").rpartition("-")[0]
    types = {spec.get("node", {}).get("acceleratorType") for spec in specs}
    numbered = names == {f"{prefix}-{index}" for index in range(len(specs))}
    return (prefix, len(specs)) if numbered and len(types) == 1 else None


def members(ref: SliceRef, count: int) -> list[SliceRef]:
    """List a slice's nodes, in the order of their workers."""
    if count == 1:
        return [ref]
    return [replace(ref, name=f"{ref.name}-{index}") for index in range(count)]


def home_of(slice: Slice, worker: int) -> tuple[SliceRef, int]:
    """Return the worker's node, and its number there."""
    index, number = divmod(worker, max(slice.hosts // slice.count, 1))
    return members(slice.ref, slice.count)[index], number


def as_one(ref: SliceRef, nodes: Sequence[Slice], count: int) -> Slice:
    """Join nodes as a slice. It has endpoints only if all have, as workers go by position."""
    first, states = nodes[0], {node.state for node in nodes}
    whole = len(nodes) == count and all(node.endpoints for node in nodes)
    state = next((each for each in _WORST_FIRST if each in states), "repairing")
    if state == "ready" and (states != {"ready"} or not whole):
        state = "repairing"  # Google replaces a slice that fails, capacity permitting
    healths = [node.health for node in sorted(nodes, key=lambda node: node.state != state)]
    shared = {part: _in_all(nodes, part) for part in ("labels", "metadata")}
    return replace(
        first,
        ref=ref,
        state=state,
        health=next((each for each in healths if each not in (None, "healthy")), healths[0]),
        endpoints=tuple(each for node in nodes for each in node.endpoints) if whole else (),
        partly_ready=0 if state == "ready" else sum(node.state == "ready" for node in nodes),
        labels=shared["labels"],
        blueprint=first.blueprint | shared,
    )


def _in_all(nodes: Sequence[Slice], part: str) -> dict[str, str]:
    """Return the labels or metadata that all share, so that a partial edit is seen as such."""
    first, *others = (node.blueprint.get(part, {}) for node in nodes)
    shared = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    if keys := first.get("ssh-keys"):
        held = [other.get("ssh-keys", "").splitlines() for other in others]
        shared["ssh-keys"] = "\n".join(k for k in keys.splitlines() if all(k in h for h in held))
    return shared
