"""Delete the slice that this host belongs to, and find out beforehand whether it may."""

from __future__ import annotations

import json
import sys

from tpudeck_agent.limits import instances
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.wire import Assignment, Guard
from tpudeck_agent.system import api
from tpudeck_agent.system.api import ApiError

_NEEDED = ["tpu.nodes.get", "tpu.nodes.delete"]


def target(run: Assignment, guard: Guard) -> str | None:
    """The URL to send DELETE to; None if the slice is going already.

    A node that lists this host's own address, while this host is alive, is this very incarnation.
    """
    if guard.compute_api:
        return instances.target(guard)
    index = run.worker * run.slices // len(run.peers)
    name = guard.name if run.slices == 1 else f"{guard.name}-{index}"
    node = api.call("GET", url := f"{_place(guard)}/nodes/{name}")
    addresses = {entry.get("ipAddress") for entry in node.get("networkEndpoints", ())}
    if node.get("state") in ("DELETING", "PREEMPTED", "TERMINATED"):
        return None
    if run.peers[run.worker] not in addresses:
        raise ApiError(409, f"the node called {name} does not list this host")
    if request := node.get("queuedResource", "").rpartition("/")[2]:
        queued = api.call("GET", whole := f"{_place(guard)}/queuedResources/{request}")
        specs = queued.get("tpu", {}).get("nodeSpec", [])
        if queued.get("state", {}).get("state") in ("DELETING", "SUSPENDING"):
            return None
        # Google shows a spec for each node, though the request was made with one and a count.
        count = sum(spec.get("multisliceParams", {}).get("nodeCount", 1) for spec in specs)
        if count == run.slices:  # else it has slices that are not this run's
            return f"{whole}?force=true"
    return url


def permission(guard: Guard) -> tuple[bool | None, str]:
    """Whether this host may, or None if that cannot be told; and what to do about it."""
    needed = _NEEDED
    try:
        if guard.compute_api:
            needed = instances.own(guard)[1]
        else:
            api.call("GET", f"{_place(guard)}/nodes/{guard.name}{'-0' * (guard.slices > 1)}")
    except ApiError as error:
        if error.lasting:
            return False, f"{error}. {remedy(guard)}"
        service = "Compute Engine" if guard.compute_api else "the Cloud TPU API"
        return None, f"{service} gave {error}"
    url = f"{guard.iam_api}/v1/projects/{guard.project}:testIamPermissions"
    try:
        held = api.call("POST", url, {"permissions": needed}).get("permissions", [])
    except ApiError as error:
        return None, str(error)
    lacking = [name for name in needed if name not in held]
    return not lacking, f"it lacks {' and '.join(lacking)}. {remedy(guard)}" if lacking else ""


def remedy(guard: Guard) -> str:
    role = "compute.instanceAdmin.v1" if guard.compute_api else "tpu.admin"
    return (
        "It needs the cloud-platform scope, and: gcloud projects add-iam-policy-binding"
        f" {guard.project} --member=serviceAccount:{api.account()} --role=roles/{role}"
    )


def _place(guard: Guard) -> str:
    return f"{guard.tpu_api}/v2/projects/{guard.project}/locations/{api.zone()}"


def main() -> None:
    """For a launch, which asks over SSH."""
    print(json.dumps(permission(wire.decode(Guard, json.load(sys.stdin)))))
