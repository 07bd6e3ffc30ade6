"""Find a new workload its node pool, its queue and its priority in a cluster."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from tpudeck.cloud.gke import hardware, objects
from tpudeck.cloud.gke.client import Forbidden
from tpudeck.cloud.gke.cluster import Cluster
from tpudeck.cloud.gke.hardware import GPU_KIND, NODE_POOL, TOPOLOGY, TPU_KIND, Demand, chips_in
from tpudeck.cloud.gke.manifest import Placement, shape
from tpudeck.cloud.gke.objects import GPU, TPU, ConfigMap, Node, Object
from tpudeck.errors import Conflict, InvalidInput, did_you_mean
from tpudeck.model.workloads import WorkloadSpec

Say = Callable[[str], None]

_USUAL_QUEUE = "multislice-queue"
_USUAL_PRIORITY = "medium"  # xpk's default. With none, any of its workloads could displace ours.


async def place(cluster: Cluster, spec: WorkloadSpec, demand: Demand, say: Say) -> Placement:
    namespace = spec.namespace or cluster.context.namespaces[0]
    policy = None
    if spec.check_pool:
        demand, policy = await _pool(cluster, spec, demand, say)
    queue = await _queue(cluster, namespace, spec.queue, say)
    return Placement(demand, namespace, queue, await _priority(cluster, spec.priority), policy)


async def _pool(
    cluster: Cluster, spec: WorkloadSpec, demand: Demand, say: Say
) -> tuple[Demand, str | None]:
    name, client = cluster.context.cluster, cluster.client
    try:
        path = objects.path("v1", "nodes")
        nodes = [
            node
            for label in (TPU_KIND, GPU_KIND)
            for node in (await client.every(path, Node, {"labelSelector": label}))[0]
        ]
    except Forbidden:
        say(f"You may not list the nodes of {name}, so its node pools were not checked.")
        return demand, None
    if fitting := [node for node in nodes if _fits(node, demand)]:
        if demand.resource == TPU:  # the pool has the last word on shape and on chips to a host
            node = min(fitting, key=lambda node: node.metadata.labels[TOPOLOGY] != demand.topology)
            each = int(node.status.capacity.get(TPU, 0)) or demand.each
            demand = dataclasses.replace(demand, topology=node.metadata.labels[TOPOLOGY], each=each)
        jobs, pods = shape(spec, demand)
        if len(fitting) < jobs * pods:
            say(f"It needs {jobs * pods} nodes, and {name} has {len(fitting)} of that type now.")
        return demand, None
    with suppress(Forbidden):  # a pool that scales to nothing shows only in xpk's record
        path = objects.path("v1", "configmaps", "default", f"{name}-resources-configmap")
        if (made := await client.get(path, ConfigMap)) and {demand.name, demand.kind} & {
            *made.data
        }:
            say(f"{name} has no {demand.name} nodes now. It was made to add them when asked.")
            provisioned = demand.kind in made.data and demand.kind == "tpu7x" and demand.hosts > 1
            return (
                demand,
                f"{demand.name}-{demand.topology}-placement-policy" if provisioned else None,
            )
    wanted = demand.name + f" ({demand.topology})" * bool(demand.topology)
    raise Conflict(
        f"{name} has no node pool of {wanted}. It has {_pools(nodes) or 'no accelerators'}."
        " If it adds nodes on demand, pass --no-pool-check."
    )


def _fits(node: Node, demand: Demand) -> bool:
    labels = node.metadata.labels
    if demand.resource == GPU:
        gpus = int(node.status.capacity.get(GPU, 0))  # none until its driver is installed
        return labels.get(GPU_KIND) == demand.kind and not 0 < gpus < demand.each
    topology = labels.get(TOPOLOGY)
    alike = not demand.exact and chips_in(topology) == chips_in(demand.topology)
    return labels.get(TPU_KIND) == demand.kind and (alike or topology == demand.topology)


def _pools(nodes: Sequence[Node]) -> str:
    kinds = set()
    for node in nodes:
        labels = node.metadata.labels
        if topology := labels.get(TOPOLOGY):
            kind = f"{hardware.tpu_name(labels, chips_in(topology))} ({topology})"
        else:
            kind = hardware.gpu_name(labels, int(node.status.capacity.get(GPU, 0)))
        kinds.add((kind, labels.get(NODE_POOL)))
    counted = sorted(Counter(kind for kind, _ in kinds).items())
    return ", ".join(kind if pools == 1 else f"{pools} of {kind}" for kind, pools in counted)


async def _queue(cluster: Cluster, namespace: str, asked: str | None, say: Say) -> str | None:
    """A JobSet that names a queue which is not there would wait for ever."""
    where, queues = f"the namespace {namespace} of {cluster.context.cluster}", []
    if api := await cluster.kueue_api():
        try:
            path = objects.path(api, "localqueues", namespace)
            queues = [q.metadata.name for q in (await cluster.client.every(path, Object, {}))[0]]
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
        names = [each.metadata.name for each in (await cluster.client.every(path, Object, {}))[0]]
    except Forbidden:
        return asked
    if asked and asked not in names:
        raise InvalidInput(
            f"{cluster.context.cluster} has no priority class called {asked}."
            + (did_you_mean(asked, names) or " `kubectl get priorityclasses` lists them.")
        )
    return asked or (_USUAL_PRIORITY if _USUAL_PRIORITY in names else None)
