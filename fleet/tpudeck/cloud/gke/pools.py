"""Which of a cluster's nodes a new workload asks for, whether they exist yet or not."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tpudeck.cloud.gke import hardware, objects
from tpudeck.cloud.gke.client import Forbidden
from tpudeck.cloud.gke.cluster import Cluster
from tpudeck.cloud.gke.hardware import GPU_KIND, NODE_POOL, TOPOLOGY, TPU_KIND, Demand
from tpudeck.cloud.gke.manifest import shape
from tpudeck.cloud.gke.objects import GPU, TPU, ConfigMap, Node
from tpudeck.errors import Conflict
from tpudeck.model.hardware import chips_in
from tpudeck.model.progress import Say
from tpudeck.model.slices import region_of
from tpudeck.model.workloads import WorkloadSpec

_GOOGLE = "cloud.google.com"
_POLICY = f"{_GOOGLE}/placement-policy-name"
_PROVISIONING = f"{_GOOGLE}/gke-provisioning"
_ADDS_POOLS = "AUTOPROVISION"  # in xpk's record, under a kind of accelerator
_CAPACITIES = {"SPOT": hardware.SPOT, "FLEX_START": f"{_GOOGLE}/gke-queued"}


async def choose(
    cluster: Cluster, spec: WorkloadSpec, demand: Demand, say: Say
) -> tuple[Demand, dict[str, str]]:
    """Return the demand as the cluster would meet it, and the other labels its nodes need."""
    context, wanted = cluster.context, spec.node_labels
    name, nodes = context.cluster, await _nodes(cluster)
    made = await _xpk_record(cluster, "resources")  # which alone shows a pool without nodes
    adds_pools = made.get(demand.kind) == _ADDS_POOLS
    fitting = [
        node
        for node in nodes or ()
        if _fits(node, demand) and wanted.items() <= node.metadata.labels.items()
    ]
    if fitting:
        if demand.resource == TPU:  # the pool has the last word on shape and on chips to a host
            node = min(fitting, key=lambda node: node.metadata.labels[TOPOLOGY] != demand.topology)
            each = int(node.status.capacity.get(TPU, 0)) or demand.each
            demand = dataclasses.replace(demand, topology=node.metadata.labels[TOPOLOGY], each=each)
            fitting = [n for n in fitting if n.metadata.labels[TOPOLOGY] == demand.topology]
        jobs, pods = shape(spec, demand)
        if len(fitting) < jobs * pods:
            say(f"It needs {jobs * pods} nodes, and {name} has {len(fitting)} of that type now.")
    elif nodes is None:
        say(f"You may not list the nodes of {name}, so its node pools were not checked.")
    elif adds_pools or (demand.name in made and not any(_fits(n, demand) for n in nodes)):
        say(f"{name} has no {demand.name} nodes now. It was made to add them when asked.")
    elif spec.check_pool:
        kind = f"{demand.name} ({demand.topology})" if demand.topology else demand.name
        kind += "".join(f" with {key}={value}" for key, value in wanted.items())
        raise Conflict(
            f"{name} has no node pool of {kind}. It has {_pools(nodes) or 'no accelerators'}."
            " If it adds nodes on demand, pass --no-pool-check."
        )
    labels = {}
    if adds_pools and hardware.pricing(wanted) == "on-demand" and _PROVISIONING not in wanted:
        labels = _capacity(await _xpk_record(cluster, "metadata"))
    if demand.kind == "tpu7x" and demand.hosts > 1 and _POLICY not in wanted:
        labels |= _policy(cluster, demand, fitting, adds_pools, say)
    return demand, labels | wanted


async def _nodes(cluster: Cluster) -> list[Node] | None:
    path = objects.path("v1", "nodes")
    with suppress(Forbidden):
        tpus = await cluster.client.items(path, Node, labelSelector=TPU_KIND)
        return tpus + await cluster.client.items(path, Node, labelSelector=GPU_KIND)
    return None


async def _xpk_record(cluster: Cluster, of: str) -> dict[str, str]:
    path = objects.path("v1", "configmaps", "default", f"{cluster.context.cluster}-{of}-configmap")
    with suppress(Forbidden):
        if record := await cluster.client.get(path, ConfigMap):
            return record.data
    return {}


def _capacity(record: dict[str, str]) -> dict[str, str]:
    """Return the labels of the capacity that xpk set up. Without them, nodes cost full price."""
    if label := _CAPACITIES.get(record.get("capacity_type", "")):
        return {label: "true"}
    match record.get("reservation_id", "").split("/"):
        case ["projects", project, "reservations", name, *_]:
            return {hardware.RESERVATION: name, f"{_GOOGLE}/reservation-project": project}
        case [name, *_] if name:
            return {hardware.RESERVATION: name}
    return {}


def _policy(
    cluster: Cluster, demand: Demand, fitting: Sequence[Node], adds_pools: bool, say: Say
) -> dict[str, str]:
    """Choose a workload policy, without which GKE adds no pool of several TPU7x hosts."""
    theirs = {node.metadata.labels.get(_POLICY) for node in fitting}
    if theirs:
        return {_POLICY: only} if len(theirs) == 1 and (only := theirs.pop()) else {}
    if not adds_pools:
        say(f"If GKE is to add the node pool, name its policy: --node-constraint {_POLICY}=NAME")
        return {}
    context, name = cluster.context, f"{demand.name}-{demand.topology}-placement-policy"
    say(
        "Its nodes need the policy that xpk would make. If there is none yet: gcloud beta compute"
        f" resource-policies create workload-policy {name} --type HIGH_THROUGHPUT"
        f" --accelerator-topology {demand.topology} --region {region_of(context.location)}"
        f" --project {context.project}"
    )
    return {_POLICY: name}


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
