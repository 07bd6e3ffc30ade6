"""Translate between the Cloud TPU API's nodes and tpudeck's slices."""

import math
from datetime import datetime

from tpudeck.cloud.additions import in_region, network_of
from tpudeck.cloud.session import Json
from tpudeck.cloud.tpu.multislice import COUNT
from tpudeck.errors import Conflict
from tpudeck.model import accelerators
from tpudeck.model.slices import (
    FLEX_START_MOST,
    LINEAGE_LABEL,
    QUEUE,
    UNREPAIRED,
    Endpoint,
    Pricing,
    Slice,
    SliceRef,
    SliceSpec,
    SliceState,
)

_STATES: dict[object, SliceState] = {
    "CREATING": "creating",
    "STARTING": "creating",
    "READY": "ready",
    "RESTARTING": "repairing",
    "REIMAGING": "repairing",
    "REPAIRING": "repairing",
    "STOPPING": "stopped",
    "STOPPED": "stopped",
    "PREEMPTED": "preempted",
    "TERMINATED": "preempted",  # by maintenance, or at the end of a preemptible node's day
    "UNKNOWN": "failed",  # which follows a failed repair
    "DELETING": "deleting",
}
_HEALTH: dict[object, str] = {
    "HEALTHY": "healthy",
    "TIMEOUT": "unresponsive",
    "UNHEALTHY_TENSORFLOW": "unhealthy",
    "UNHEALTHY_MAINTENANCE": "maintenance",
}
# The fields that a create accepts. cidrBlock is one too, but a reply fills it with the subnet's.
_INPUTS = (
    "runtimeVersion", "description", "labels", "metadata", "tags", "schedulingConfig",
    "serviceAccount", "dataDisks", "shieldedInstanceConfig",
)  # fmt: skip
BOOT_DISK = "bootDiskConfig"


def path(ref: SliceRef) -> str:
    return f"{parent(ref)}/nodes/{ref.name}"


def parent(ref: SliceRef) -> str:
    return f"projects/{ref.project}/locations/{ref.zone}"


def from_fields(project: str, fields: Json) -> Slice:
    """Read a node as a slice. The project is passed in, since a reply may give its number."""
    born = fields.get("createTime")
    *_, zone, _, name = fields["name"].split("/")
    # A host with several network interfaces has one endpoint for each.
    stride = max(len(fields.get("networkConfigs", ())), 1)
    endpoints = tuple(
        Endpoint(entry.get("ipAddress", ""), entry.get("accessConfig", {}).get("externalIp"))
        for entry in fields.get("networkEndpoints", [])[::stride]
    )
    accelerator = fields.get("acceleratorType", "unknown")
    known = accelerators.recognise(accelerator)
    hosts = len(endpoints) or (known.hosts if known else 0)
    pricing, state = _pricing(fields.get("schedulingConfig", {})), fields.get("state")
    return Slice(
        ref=SliceRef(project, zone, name),
        provider="tpu",
        incarnation=fields.get("id") or fields.get("createTime", ""),
        accelerator=accelerator,
        hosts=hosts,
        state=_STATES.get(state, "unknown"),
        pricing=pricing,
        health=UNREPAIRED if state == "UNKNOWN" else _HEALTH.get(fields.get("health")),
        created=datetime.fromisoformat(born).timestamp() if born else None,
        endpoints=endpoints,
        labels=fields.get("labels", {}),
        blueprint=_blueprint(fields),
        queued_resource=fields.get("queuedResource", "").rpartition("/")[2] or None,
        stoppable=hosts == 1 and pricing != "spot" and "queuedResource" not in fields,
    )


def _pricing(scheduling: dict[str, bool]) -> Pricing:
    if scheduling.get("spot") or scheduling.get("preemptible"):
        return "spot"
    return "reserved" if scheduling.get("reserved") else "on-demand"


def _blueprint(fields: Json) -> Json:
    """Pick the fields that create it again. Of two pairs in a reply, a request takes one each."""
    # A type alone would lose a three-axis topology that someone chose; small ones have no choice.
    axes = fields.get("acceleratorConfig", {}).get("topology", "").split("x")
    shaped = len(axes) == 3 and all(axis.isdecimal() and int(axis) >= 4 for axis in axes)
    accelerator = "acceleratorConfig" if shaped else "acceleratorType"
    several = len(fields.get("networkConfigs", ())) > 1 or "networkConfig" not in fields
    network = "networkConfigs" if several else "networkConfig"
    blueprint = {key: fields[key] for key in (*_INPUTS, accelerator, network) if key in fields}
    if key := fields.get(BOOT_DISK, {}).get("customerEncryptionKey"):
        blueprint[BOOT_DISK] = {"customerEncryptionKey": key}  # v2 takes nothing else of it
    return blueprint


def hosts_of_shape(blueprint: Json) -> int:
    axes = blueprint.get("acceleratorConfig", {}).get("topology", "1").split("x")
    return max(math.prod(map(int, axes)) // 4, 1)


def make_blueprint(ref: SliceRef, spec: SliceSpec) -> Json:
    accelerator = accelerators.parse(spec.accelerator)
    blueprint: Json = {
        "acceleratorType": accelerator.name,
        "runtimeVersion": spec.runtime or accelerator.generation.runtime,
        "schedulingConfig": {
            "spot": spec.pricing == "spot",
            "reserved": spec.pricing == "reserved",
        },
        "networkConfig": network_of(spec),
        "serviceAccount": {
            "email": spec.service_account or "",
            "scope": ["https://www.googleapis.com/auth/cloud-platform"],
        },
    }
    if disk := spec.data_disk:
        source = disk if "/" in disk else f"projects/{ref.project}/zones/{ref.zone}/disks/{disk}"
        alone = accelerator.hosts * spec.slices == 1
        mode = "READ_WRITE" if alone else "READ_ONLY"  # hosts cannot share writes
        blueprint["dataDisks"] = [{"sourceDisk": source, "mode": mode}]
    if spec.slices > 1:
        blueprint[COUNT] = spec.slices
    if spec.queued or spec.slices > 1 or spec.pricing == "flex-start":
        wait = f"{max(spec.max_wait / len(spec.zones), 1):.0f}s"
        blueprint[QUEUE] = {"queueingPolicy": {"validUntilDuration": wait}}
        blueprint[QUEUE] |= {"spot": {}} if spec.pricing == "spot" else {}
    if spec.pricing == "flex-start":
        longest = {"maxRunDuration": f"{spec.max_run or FLEX_START_MOST:.0f}s"}
        blueprint[QUEUE] |= {"provisioningModel": "FLEX_START", "runDuration": longest}
    return blueprint


def resized(slice: Slice, fresh: Json) -> Json:
    """Return a slice's blueprint, with the type of a fresh one."""
    wanted = accelerators.parse(fresh["acceleratorType"])
    was = accelerators.recognise(slice.accelerator)
    blueprint = {key: value for key, value in slice.blueprint.items() if key != "acceleratorConfig"}
    blueprint["acceleratorType"] = wanted.name
    if was is None or was.generation != wanted.generation:
        blueprint["runtimeVersion"] = fresh["runtimeVersion"]
    disks = blueprint.get("dataDisks", ())
    if wanted.hosts * slice.count > 1 and any(disk.get("mode") != "READ_ONLY" for disk in disks):
        raise Conflict(
            f"{slice.ref.name} writes to a data disk, which several hosts cannot."
            " Create another slice."
        )
    return blueprint


def to_fields(ref: SliceRef, blueprint: Json, lineage: str) -> Json:
    def here(network: Json) -> Json:
        return {**network, "subnetwork": in_region(network.get("subnetwork", ""), ref.region)}

    fields = {key: value for key, value in blueprint.items() if key != QUEUE}
    fields["labels"] = {**blueprint.get("labels", {}), LINEAGE_LABEL: lineage}
    if "networkConfig" in fields:
        fields["networkConfig"] = here(fields["networkConfig"])
    if "networkConfigs" in fields:
        fields["networkConfigs"] = list(map(here, fields["networkConfigs"]))
    return fields
