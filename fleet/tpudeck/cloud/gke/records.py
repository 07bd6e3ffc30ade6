"""What a cluster has on record about one workload."""

from contextlib import suppress
from typing import Any

from tpudeck.cloud.gke import changes, objects
from tpudeck.cloud.gke.client import Forbidden
from tpudeck.cloud.gke.cluster import Cluster
from tpudeck.cloud.gke.objects import Event
from tpudeck.model.slices import Slice


async def describe(cluster: Cluster, slice: Slice) -> dict[str, Any]:
    assert slice.workload
    found = {"jobset": await changes.stored(cluster.client, slice)}
    with suppress(Forbidden):
        if api := await cluster.kueue_api():
            path = objects.path(api, "workloads", slice.workload.namespace)
            its = {"labelSelector": f"{objects.KUEUE}/job-uid={slice.incarnation}"}
            for ticket in (await cluster.client.every(path, dict[str, Any], its))[0]:
                found["kueue_workload"] = ticket
    for record in found.values():  # both repeat the rest at length
        record["metadata"].pop("managedFields", None)
        record["metadata"].get("annotations", {}).pop(objects.LAST_APPLIED, None)
    return found


async def events(cluster: Cluster, namespace: str, uid: str) -> list[Event]:
    """About one object, oldest first. A cluster keeps them for about an hour."""
    try:
        path, its = objects.path("v1", "events", namespace), f"involvedObject.uid={uid}"
        found, _ = await cluster.client.every(path, Event, {"fieldSelector": its})
    except Forbidden:
        return []
    return sorted(found, key=lambda event: event.time)
