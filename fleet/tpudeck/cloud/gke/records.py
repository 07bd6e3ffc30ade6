"""What a cluster has on record about one workload."""

import re
from contextlib import suppress
from typing import Any

from tpudeck.cloud.gke import changes, objects
from tpudeck.cloud.gke.client import Forbidden
from tpudeck.cloud.gke.cluster import Cluster
from tpudeck.cloud.gke.objects import Event, JobSet
from tpudeck.model.slices import Slice

# JobSet refuses the other pods of a slice until the first has a node.
_ROUTINE = re.compile("follower pod|leader pod")


async def describe(cluster: Cluster, slice: Slice) -> dict[str, Any]:
    assert slice.workload
    found = {"jobset": await changes.stored(cluster.client, slice)}
    with suppress(Forbidden):
        if api := await cluster.kueue_api():
            path = objects.path(api, "workloads", slice.workload.namespace)
            its = f"{objects.KUEUE}/job-uid={slice.incarnation}"
            for admission in await cluster.client.items(path, dict[str, Any], labelSelector=its):
                found["kueue_workload"] = admission
    for record in found.values():  # both repeat the rest at length
        record["metadata"].pop("managedFields", None)
        record["metadata"].get("annotations", {}).pop(objects.LAST_APPLIED, None)
    return found


async def warnings(cluster: Cluster, slice: Slice, pods: list[str]) -> list[Event]:
    """List the warnings about the JobSet, its jobs and the pods with these uids, oldest first.

    A pod that the cluster refuses never exists, so only its job's events tell of it.
    """
    assert slice.workload
    client, found = cluster.client, []
    path = objects.path("v1", "events", slice.workload.namespace)
    with suppress(Forbidden):
        for uid in (slice.incarnation, *pods):
            found += await client.items(path, Event, fieldSelector=f"involvedObject.uid={uid}")
        jobset = await client.get(changes.path_of(slice), JobSet) or JobSet()
        jobs = {f"{slice.ref.name}-{job.name}" for job in jobset.spec.replicated_jobs}
        refusals = "involvedObject.kind=Job,reason=FailedCreate"
        found += [
            event
            for event in await client.items(path, Event, fieldSelector=refusals)
            if event.involved_object.name.rpartition("-")[0] in jobs
            and event.time >= (slice.workload.submitted or 0)  # or it was about a namesake's
            and not _ROUTINE.search(event.message)
        ]
    found = [each for each in found if each.type == "Warning" or each.reason == "NotTriggerScaleUp"]
    return sorted(found, key=lambda event: event.time)
