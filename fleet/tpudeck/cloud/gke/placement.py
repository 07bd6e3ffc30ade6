"""Find a new workload its node pool, its queue and its priority in a cluster."""

from tpudeck.cloud.gke import objects, pools
from tpudeck.cloud.gke.client import Forbidden
from tpudeck.cloud.gke.cluster import Cluster
from tpudeck.cloud.gke.hardware import Demand
from tpudeck.cloud.gke.manifest import Placement
from tpudeck.cloud.gke.objects import Object
from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model.progress import Say
from tpudeck.model.workloads import WorkloadSpec

_USUAL_QUEUE = "multislice-queue"
_USUAL_PRIORITY = "medium"  # xpk's default. With none, any of its workloads could displace ours.


async def place(cluster: Cluster, spec: WorkloadSpec, demand: Demand, say: Say) -> Placement:
    namespace = spec.namespace or cluster.context.namespaces[0]
    demand, labels = await pools.choose(cluster, spec, demand, say)
    queue = await _queue(cluster, namespace, spec.queue, say)
    return Placement(demand, namespace, queue, await _priority(cluster, spec.priority), labels)


async def _queue(cluster: Cluster, namespace: str, asked: str | None, say: Say) -> str | None:
    """Choose a queue that exists, since a JobSet that names another would wait for ever."""
    where, queues = f"the namespace {namespace} of {cluster.context.cluster}", []
    if api := await cluster.kueue_api():
        try:
            path = objects.path(api, "localqueues", namespace)
            queues = [q.metadata.name for q in await cluster.client.items(path, Object)]
        except Forbidden:
            return asked or _USUAL_QUEUE
    if asked and asked not in queues:
        hint = f" It has {', '.join(queues)}." if queues else " Leave out --queue."
        raise InvalidInput(f"There is no queue called {asked} in {where}.{hint}")
    if asked or _USUAL_QUEUE in queues:
        return asked or _USUAL_QUEUE
    if len(queues) > 1:
        raise InvalidInput(f"Choose a queue of {where}: --queue {' or '.join(queues)}.")
    if not queues:
        say(f"There is no queue in {where}, so it skips the line, and xpk will not list it.")
    return queues[0] if queues else None


async def _priority(cluster: Cluster, asked: str | None) -> str | None:
    try:
        path = objects.path("scheduling.k8s.io/v1", "priorityclasses")
        names = [each.metadata.name for each in await cluster.client.items(path, Object)]
    except Forbidden:
        return asked
    if asked and asked not in names:
        raise InvalidInput(
            f"{cluster.context.cluster} has no priority class called {asked}."
            + (did_you_mean(asked, names) or " `kubectl get priorityclasses` lists them.")
        )
    return asked or (_USUAL_PRIORITY if _USUAL_PRIORITY in names else None)
