"""Read Compute Engine's instances, and templates' properties, as slices. Pure functions."""

import re

from msgspec.structs import replace

from tpudeck.cloud.compute import stored_specs
from tpudeck.cloud.compute.paths import leaf, seconds
from tpudeck.cloud.session import Json
from tpudeck.model import accelerators, gpus
from tpudeck.model.accelerators import Accelerator
from tpudeck.model.slices import QUEUE, STOPPING, Endpoint, Pricing, Slice, SliceRef, SliceState

GOING_OFF = "PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"
OFF = *GOING_OFF, "STOPPED", "SUSPENDED", "TERMINATED"
# The operations by which Google ends a spot VM. It restarts none of them.
TAKEN = tuple(
    f"compute.instances.{event}"
    for event in ("preempted", "hostError", "terminateOnHostMaintenance")
)

_STATES: dict[str, SliceState] = {
    "PENDING": "queued",
    "PROVISIONING": "creating",
    "STAGING": "creating",
    "RUNNING": "ready",
    "REPAIRING": "repairing",
    **dict.fromkeys(OFF, "stopped"),
}
_PRICINGS: dict[object, Pricing] = {
    "SPOT": "spot",
    "FLEX_START": "flex-start",
    "RESERVATION_BOUND": "reserved",
}
_TPU = re.compile(r"(ct\d\w*|tpu\d\w*)-\w+-(\d+)t(-tpu)?")
_GENERATIONS = {"ct3": "v3", "ct3p": "v3", "ct4p": "v4", "ct5l": "v5e", "ct5lp": "v5e"}
# Google's own, about one VM. A new VM must not be given them.
_PER_VM = (
    "created-by", "instance-template", "tpu-env", "accelerator-type", "agent-worker-number",
    "worker-network-endpoints",
)  # fmt: skip
_POWER = *TAKEN, "start", "stop", "suspend", "compute.instances.guestTerminate"
_LONGEST_STOP = 7200.0  # seconds; a graceful shutdown may take an hour
_UNEXPLAINED = (
    "Google no longer lists what stopped it. With roles/logging.viewer, tpudeck can tell a"
    " preemption from the audit log."
)


def _first(resource: Json, key: str) -> Json:
    return dict((resource.get(key) or [{}])[0])


def metadata_of(vm: Json) -> dict[str, str]:
    return {item["key"]: item.get("value", "") for item in vm.get("metadata", {}).get("items", ())}


def group_of(vm: Json) -> str | None:
    """Return its group, as zones/Z/instanceGroupManagers/NAME. The project is only a number."""
    creator = metadata_of(vm).get("created-by", "").split("/")[-4:]
    return "/".join(creator) if "instanceGroupManagers" in creator else None


def is_gkes(vm: Json) -> bool:
    labelled = any(key.startswith(("goog-k8s-", "goog-gke-")) for key in vm.get("labels", ()))
    return labelled or "kube-env" in metadata_of(vm)


def has_tpus(vm: Json) -> bool:
    return bool(_TPU.fullmatch(leaf(vm.get("machineType", ""))))


def accelerator_of(vm: Json, hosts: int = 1) -> str | None:
    """Return the type of a slice of `hosts` such VMs, or None if it has no accelerator."""
    machine = leaf(vm.get("machineType", ""))
    if tpu := _TPU.fullmatch(machine):
        known = accelerators.recognise(f"{_GENERATIONS.get(tpu[1], tpu[1].replace('ct', 'v'))}-8")
        if known is None:
            return machine
        size = int(tpu[2]) * hosts * known.generation.units_per_chip
        return Accelerator(known.generation, size).name
    if gpus.has_gpus(machine):
        return machine
    for card in vm.get("guestAccelerators", ()):
        if count := card.get("acceleratorCount"):
            gpu = re.sub(r"^nvidia-(tesla-)?", "", leaf(card["acceleratorType"]))
            return gpus.attached(machine, gpu, count)
    return None


def pricing_of(vm: Json) -> Pricing:
    scheduling = vm.get("scheduling", {})
    if scheduling.get("preemptible"):
        return "spot"
    named = vm.get("reservationAffinity", {}).get("consumeReservationType")
    otherwise: Pricing = "reserved" if named == "SPECIFIC_RESERVATION" else "on-demand"
    return _PRICINGS.get(scheduling.get("provisioningModel"), otherwise)


def state_of(vm: Json) -> SliceState:
    return _STATES.get(vm.get("status", ""), "unknown")


def endpoint_of(vm: Json) -> Endpoint | None:
    interface = _first(vm, "networkInterfaces")
    external = _first(interface, "accessConfigs").get("natIP")
    return Endpoint(interface["networkIP"], external) if interface.get("networkIP") else None


def blueprint_of(vm: Json) -> Json:
    interface = _first(vm, "networkInterfaces")
    metadata = {key: value for key, value in metadata_of(vm).items() if key not in _PER_VM}
    stored = stored_specs.read(metadata)
    return {
        "labels": vm.get("labels", {}),
        "metadata": metadata,
        "tags": vm.get("tags", {}).get("items", []),
        "serviceAccount": {"email": _first(vm, "serviceAccounts").get("email", "")},
        "networkConfig": {
            "enableExternalIps": bool(interface.get("accessConfigs")),
            "network": interface.get("network", ""),
            "subnetwork": interface.get("subnetwork", ""),
        },
        **({QUEUE: {}} if stored and stored.wait else {}),
    }


def base(ref: SliceRef, vm: Json, resource: Json, hosts: int, ours: bool) -> Slice:
    """Read what a VM and a group have in common. `vm` may be a template's properties."""
    blueprint = blueprint_of(vm)
    foreign = (
        f"tpudeck did not create {ref.name} as it is, and cannot make the same again."
        " Recreate it with gcloud, and run without --recover."
    )
    return Slice(
        ref=ref,
        provider=ref.provider,
        incarnation=resource["id"],
        accelerator=accelerator_of(vm, hosts) or "unknown",
        hosts=hosts,
        state="unknown",
        pricing=pricing_of(vm),
        created=seconds(resource["creationTimestamp"]),
        labels=blueprint["labels"],
        blueprint=blueprint,
        queued_resource=ref.name if ours and QUEUE in blueprint else None,
        unable={} if ours else {"recreate": foreign},
    )


def _odd_disks(vm: Json) -> list[str]:
    """Describe each disk that the VM's deletion treats otherwise than a person would expect."""
    return [
        f"Its boot disk, {leaf(disk['source'])}, is kept, and billed."
        if disk.get("boot")
        else f"But its disk {leaf(disk['source'])} is set to be deleted with it."
        for disk in vm.get("disks", ())
        if "source" in disk and bool(disk.get("boot")) != bool(disk.get("autoDelete"))
    ]


def needs_history(vm: Json) -> bool:
    """Return whether its status is ambiguous: deletions, stops and preemptions look alike."""
    status = vm.get("status")
    return status in GOING_OFF or (status in OFF and pricing_of(vm) == "spot")


def is_off_unexplained(vm: Json, history: list[Json]) -> bool:
    """Return whether it is a spot VM that is off, and its history no longer says why."""
    is_off = needs_history(vm) and vm["status"] not in GOING_OFF
    return is_off and _last_switch(history) is None and "delete" not in _operation_types(history)


def off_since(vm: Json) -> float:
    """Return a time before whatever stopped it, and after whatever stopped it earlier."""
    began = seconds(vm.get("lastStartTimestamp") or vm["creationTimestamp"])
    stopped = seconds(vm["lastStopTimestamp"]) if "lastStopTimestamp" in vm else began
    return max(began, stopped - _LONGEST_STOP)


def _operation_types(history: list[Json]) -> list[str]:
    # A start that has found no room, or not yet, leaves it as preempted as it was.
    settled = [op for op in history if op["status"] == "DONE" or op["operationType"] != "start"]
    return [op["operationType"] for op in settled if not op.get("error")]


def _last_switch(history: list[Json]) -> str | None:
    return next((kind for kind in reversed(_operation_types(history)) if kind in _POWER), None)


def to_slice(ref: SliceRef, vm: Json, history: list[Json]) -> Slice:
    """Read a VM as a slice. If it `needs_history`, give its operations, oldest first."""
    stored, managed = stored_specs.read(metadata_of(vm)), group_of(vm)
    ours = stored is not None and stored.accelerator == accelerator_of(vm) and not managed
    slice, state = base(ref, vm, vm, 1, ours), state_of(vm)
    types, last = _operation_types(history), _last_switch(history)
    if state == "stopped" and "delete" in types:
        state = "deleting"
    elif state == "stopped" and last in TAKEN and (slice.pricing == "spot" or last == TAKEN[0]):
        state = "preempted"
    # Google documents that no TPU instance can be stopped or started.
    stoppable = not (slice.pricing == "flex-start" or has_tpus(vm) or managed)
    remains = _odd_disks(vm)
    remains += [f"Its group, {leaf(managed)}, may make it again."] if managed else []
    endpoint = endpoint_of(vm)
    return replace(
        slice,
        state=state,
        health=STOPPING if vm.get("status") in GOING_OFF else None,
        endpoints=(endpoint,) if endpoint and state not in ("queued", "creating") else (),
        stoppable=stoppable,
        revivable=stoppable and state == "preempted",
        remains=" ".join(remains),
        note=_UNEXPLAINED if is_off_unexplained(vm, history) else "",
    )
