"""Delete the slice that this host belongs to, and find out beforehand whether it may."""

import json
import sys

from tpudeck_agent.cloud import api
from tpudeck_agent.cloud.api import ApiError
from tpudeck_agent.limits import instances
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Assignment, SliceLimits

_NEEDED = ["tpu.nodes.get", "tpu.nodes.delete"]


def target(run: Assignment, guard: SliceLimits) -> str | None:
    """Return the URL to send DELETE to, or None if the slice is going already.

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


def permission(guard: SliceLimits) -> tuple[bool | None, str]:
    """Return whether this host may delete its slice, None if unknown, and what to do if not."""
    needed = _NEEDED
    try:
        if guard.compute_api:
            needed = instances.own(guard)[1]
        else:
            name = f"{guard.name}-0" if guard.slices > 1 else guard.name
            api.call("GET", f"{_place(guard)}/nodes/{name}")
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


def remedy(guard: SliceLimits) -> str:
    role = "compute.instanceAdmin.v1" if guard.compute_api else "tpu.admin"
    return (
        "It needs the cloud-platform scope, and: gcloud projects add-iam-policy-binding"
        f" {guard.project} --member=serviceAccount:{api.account()} --role=roles/{role}"
    )


def _place(guard: SliceLimits) -> str:
    return f"{guard.tpu_api}/v2/projects/{guard.project}/locations/{api.zone()}"


def print_permission(_: Layout) -> None:
    """Answer a launch, which asks over SSH."""
    print(json.dumps(permission(wire.loads(SliceLimits, sys.stdin.read()))))


def delete_request(_: Layout) -> None:
    """Delete a queued request from one of its new hosts, for a user who asked while Google refused.

    It fails on any refusal, so that the startup script reads its orders again and retries.
    """
    url = json.load(sys.stdin)["request"]
    try:
        api.call("DELETE", f"{url}?force=true")
    except ApiError as error:
        sys.exit(f"tpudeck: could not delete {url}: {error}")
