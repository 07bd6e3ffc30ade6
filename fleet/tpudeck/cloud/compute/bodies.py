"""Turn a blueprint into the resources that Compute Engine is asked for."""

import re

from tpudeck.cloud.compute import paths, stored_specs
from tpudeck.cloud.compute.stored_specs import Recipe
from tpudeck.cloud.session import Json
from tpudeck.model.gpus import GpuVm
from tpudeck.model.slices import LINEAGE_LABEL, SliceRef, SliceSpec

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
NAT = {"name": "External NAT", "type": "ONE_TO_ONE_NAT"}
T4 = "nvidia-tesla-t4"

_TPU_DISK_GB, _GPU_DISK_GB = 100, 200  # the TPU images' own 10 GB would not hold JAX
_ONLY_HYPERDISK = "h200", "b200", "v6e", "tpu7x"
_ONLY_GVNIC = "h100", "h100-mega", "h200", "b200"


def blueprint(spec: SliceSpec, recipe: Recipe) -> Json:
    fresh = {
        "metadata": {"enable-guest-attributes": "TRUE"},  # or it would publish no host keys
        "serviceAccount": {"email": spec.service_account or ""},
        "networkConfig": {
            "enableExternalIps": not spec.internal_ips,
            "network": spec.network or "",
            "subnetwork": spec.subnetwork or "",
        },
    }
    return stored_specs.written(fresh, recipe)


def items(metadata: dict[str, str]) -> Json:
    return {"items": [{"key": key, "value": value} for key, value in metadata.items()]}


def instance(ref: SliceRef, blueprint: Json, recipe: Recipe, lineage: str) -> Json:
    body = {"name": ref.name, **_properties(ref, blueprint, recipe, lineage)}
    body["disks"][0]["initializeParams"]["diskName"] = paths.new_disk_name(ref.name)
    if recipe.wait:
        body["params"] = {"requestValidForDuration": {"seconds": str(recipe.wait)}}
    return body


def template(ref: SliceRef, blueprint: Json, recipe: Recipe, lineage: str) -> Json:
    return {
        "name": paths.leaf(paths.template(ref)),
        "description": paths.mark(ref),
        "properties": _properties(ref, blueprint, recipe, lineage),
    }


def policy(ref: SliceRef, recipe: Recipe) -> Json:
    return {
        "name": paths.leaf(paths.policy(ref)),
        "description": paths.mark(ref),
        "workloadPolicy": {"type": "HIGH_THROUGHPUT", "acceleratorTopology": recipe.topology},
    }


def group(ref: SliceRef, recipe: Recipe) -> Json:
    return {
        "name": ref.name,
        "baseInstanceName": ref.name[:58].rstrip("-"),
        "instanceTemplate": paths.template(ref),
        "targetSize": recipe.hosts,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": paths.policy(ref)},
    }


def _properties(ref: SliceRef, blueprint: Json, recipe: Recipe, lineage: str) -> Json:
    def zonal(kind: str, name: str) -> str:
        """A template is in no zone, and takes bare names."""
        if recipe.topology:
            return paths.leaf(name)
        return name if "/" in name else f"{paths.zone(ref)}/{kind}/{name}"

    wanted = recipe.hardware
    size = recipe.disk_gb or (_GPU_DISK_GB if isinstance(wanted, GpuVm) else _TPU_DISK_GB)
    boot = {"sourceImage": recipe.source_image, "diskSizeGb": str(size)}
    if recipe.chip in _ONLY_HYPERDISK:
        boot["diskType"] = zonal("diskTypes", "hyperdisk-balanced")
    elif isinstance(wanted, GpuVm):
        boot["diskType"] = zonal("diskTypes", "pd-balanced")
    labels = {k: v for k, v in blueprint.get("labels", {}).items() if not k.startswith("goog-")}
    email = blueprint.get("serviceAccount", {}).get("email") or "default"
    body: Json = {
        "machineType": zonal("machineTypes", recipe.machine_type),
        "labels": {**labels, LINEAGE_LABEL: lineage},
        "metadata": items(blueprint["metadata"]),
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}],
        "networkInterfaces": [_interface(ref, blueprint["networkConfig"], recipe)],
        "serviceAccounts": [{"email": email, "scopes": SCOPES}],
        **_scheduling(recipe),
    }
    if recipe.machine_type == "ct6e-standard-8t":  # Google requires it of this one
        body["advancedMachineFeatures"] = {"threadsPerCore": 1}
    if tags := blueprint.get("tags"):
        body["tags"] = {"items": tags}
    if recipe.data_disk:
        mode = "READ_ONLY" if recipe.topology else "READ_WRITE"  # hosts cannot share writes
        disk = {"source": zonal("disks", recipe.data_disk), "mode": mode, "autoDelete": False}
        body["disks"].append(disk)
    if isinstance(wanted, GpuVm) and recipe.chip == "t4":
        kind, count = zonal("acceleratorTypes", T4), wanted.machine.gpus
        body["guestAccelerators"] = [{"acceleratorType": kind, "acceleratorCount": count}]
    return body


def _interface(ref: SliceRef, config: Json, recipe: Recipe) -> Json:
    interface: Json = {"nicType": "GVNIC"} if recipe.chip in _ONLY_GVNIC else {}
    network, subnet = config.get("network"), config.get("subnetwork")
    if network or not subnet:
        network = network or "default"
        interface["network"] = network if "/" in network else f"global/networks/{network}"
    if subnet:  # a reply names it with its region, which a failover may have changed
        subnet = subnet if "/" in subnet else f"{paths.region(ref)}/subnetworks/{subnet}"
        interface["subnetwork"] = re.sub(r"regions/[^/]+", f"regions/{ref.region}", subnet)
    return interface | ({"accessConfigs": [NAT]} if config.get("enableExternalIps") else {})


def _scheduling(recipe: Recipe) -> Json:
    scheduling: Json = {"onHostMaintenance": "TERMINATE"}
    affinity: Json = {}
    if recipe.pricing == "spot":  # deleted at its preemption, it would look deleted by a person
        scheduling |= {"provisioningModel": "SPOT", "instanceTerminationAction": "STOP"}
        scheduling["automaticRestart"] = False
    elif recipe.pricing == "flex-start":
        scheduling |= {"provisioningModel": "FLEX_START", "instanceTerminationAction": "DELETE"}
        scheduling["maxRunDuration"] = {"seconds": str(recipe.max_run)}
        affinity = {"consumeReservationType": "NO_RESERVATION"}
    elif recipe.reservation:
        if recipe.bound:
            scheduling["provisioningModel"] = "RESERVATION_BOUND"
            scheduling["instanceTerminationAction"] = "DELETE"
        affinity = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [recipe.reservation],
        }
    return {"scheduling": scheduling} | ({"reservationAffinity": affinity} if affinity else {})
