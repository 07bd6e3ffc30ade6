"""Turn a blueprint into the resources that Compute Engine is asked for."""

from tpudeck.cloud.additions import in_region, network_of
from tpudeck.cloud.compute import paths, stored_specs
from tpudeck.cloud.compute.stored_specs import StoredSpec
from tpudeck.cloud.session import Json
from tpudeck.model.gpus import GpuVm
from tpudeck.model.slices import LINEAGE_LABEL, SliceRef, SliceSpec

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
NAT = {"name": "External NAT", "type": "ONE_TO_ONE_NAT"}
T4 = "nvidia-tesla-t4"

_TPU_DISK_GB, _GPU_DISK_GB = 100, 200  # the TPU images' own 10 GB would not hold JAX
_ONLY_HYPERDISK = "h200", "b200", "v6e", "tpu7x"
_ONLY_GVNIC = "h100", "h100-mega", "h200", "b200"


def blueprint(spec: SliceSpec, stored: StoredSpec) -> Json:
    fresh = {
        "metadata": {"enable-guest-attributes": "TRUE"},  # or it would publish no host keys
        "serviceAccount": {"email": spec.service_account or ""},
        "networkConfig": network_of(spec),
    }
    return stored_specs.written(fresh, stored)


def items(metadata: dict[str, str]) -> Json:
    return {"items": [{"key": key, "value": value} for key, value in metadata.items()]}


def instance(ref: SliceRef, blueprint: Json, stored: StoredSpec, lineage: str) -> Json:
    body = {"name": ref.name, **_properties(ref, blueprint, stored, lineage)}
    body["disks"][0]["initializeParams"]["diskName"] = paths.new_disk_name(ref.name)
    if stored.wait:
        body["params"] = {"requestValidForDuration": {"seconds": str(stored.wait)}}
    return body


def template(ref: SliceRef, blueprint: Json, stored: StoredSpec, lineage: str) -> Json:
    return {
        "name": paths.leaf(paths.template(ref)),
        "description": paths.mark(ref),
        "properties": _properties(ref, blueprint, stored, lineage),
    }


def policy(ref: SliceRef, stored: StoredSpec) -> Json:
    return {
        "name": paths.leaf(paths.policy(ref)),
        "description": paths.mark(ref),
        "workloadPolicy": {"type": "HIGH_THROUGHPUT", "acceleratorTopology": stored.topology},
    }


def group(ref: SliceRef, stored: StoredSpec) -> Json:
    return {
        "name": ref.name,
        "baseInstanceName": ref.name[:58].rstrip("-"),
        "instanceTemplate": paths.template(ref),
        "targetSize": stored.hosts,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": paths.policy(ref)},
    }


def _properties(ref: SliceRef, blueprint: Json, stored: StoredSpec, lineage: str) -> Json:
    def zonal(kind: str, name: str) -> str:
        """Name a zonal resource. A template is in no zone, and takes bare names."""
        if stored.topology:
            return paths.leaf(name)
        return name if "/" in name else f"{paths.zone(ref)}/{kind}/{name}"

    wanted = stored.hardware
    size = stored.disk_gb or (_GPU_DISK_GB if isinstance(wanted, GpuVm) else _TPU_DISK_GB)
    boot = {"sourceImage": stored.source_image, "diskSizeGb": str(size)}
    if stored.chip in _ONLY_HYPERDISK:
        boot["diskType"] = zonal("diskTypes", "hyperdisk-balanced")
    elif isinstance(wanted, GpuVm):
        boot["diskType"] = zonal("diskTypes", "pd-balanced")
    labels = {k: v for k, v in blueprint.get("labels", {}).items() if not k.startswith("goog-")}
    email = blueprint.get("serviceAccount", {}).get("email") or "default"
    body: Json = {
        "machineType": zonal("machineTypes", stored.machine_type),
        "labels": {**labels, LINEAGE_LABEL: lineage},
        "metadata": items(blueprint["metadata"]),
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot}],
        "networkInterfaces": [_interface(ref, blueprint["networkConfig"], stored)],
        "serviceAccounts": [{"email": email, "scopes": SCOPES}],
        **_scheduling(stored),
    }
    if stored.machine_type == "ct6e-standard-8t":  # Google requires it of this one
        body["advancedMachineFeatures"] = {"threadsPerCore": 1}
    if tags := blueprint.get("tags"):
        body["tags"] = {"items": tags}
    if stored.data_disk:
        mode = "READ_ONLY" if stored.topology else "READ_WRITE"  # hosts cannot share writes
        disk = {"source": zonal("disks", stored.data_disk), "mode": mode, "autoDelete": False}
        body["disks"].append(disk)
    if isinstance(wanted, GpuVm) and stored.chip == "t4":
        kind, count = zonal("acceleratorTypes", T4), wanted.machine.gpus
        body["guestAccelerators"] = [{"acceleratorType": kind, "acceleratorCount": count}]
    return body


def _interface(ref: SliceRef, config: Json, stored: StoredSpec) -> Json:
    interface: Json = {"nicType": "GVNIC"} if stored.chip in _ONLY_GVNIC else {}
    network, subnet = config.get("network"), config.get("subnetwork")
    if network or not subnet:
        network = network or "default"
        interface["network"] = network if "/" in network else f"global/networks/{network}"
    if subnet:
        subnet = subnet if "/" in subnet else f"{paths.region(ref)}/subnetworks/{subnet}"
        interface["subnetwork"] = in_region(subnet, ref.region)
    return interface | ({"accessConfigs": [NAT]} if config.get("enableExternalIps") else {})


def _scheduling(stored: StoredSpec) -> Json:
    scheduling: Json = {"onHostMaintenance": "TERMINATE"}
    affinity: Json = {}
    if stored.pricing == "spot":  # deleted at its preemption, it would look deleted by a person
        scheduling |= {"provisioningModel": "SPOT", "instanceTerminationAction": "STOP"}
        scheduling["automaticRestart"] = False
    elif stored.pricing == "flex-start":
        scheduling |= {"provisioningModel": "FLEX_START", "instanceTerminationAction": "DELETE"}
        scheduling["maxRunDuration"] = {"seconds": str(stored.max_run)}
        affinity = {"consumeReservationType": "NO_RESERVATION"}
    elif stored.reservation:
        if stored.bound:
            scheduling["provisioningModel"] = "RESERVATION_BOUND"
            scheduling["instanceTerminationAction"] = "DELETE"
        affinity = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [stored.reservation],
        }
    return {"scheduling": scheduling} | ({"reservationAffinity": affinity} if affinity else {})
