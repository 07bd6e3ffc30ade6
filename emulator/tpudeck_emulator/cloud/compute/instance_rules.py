"""What Compute Engine demands of an instance, and what it fills in."""

from typing import NamedTuple

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud import limits
from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute import disks, scheduling
from tpudeck_emulator.cloud.compute.errors import bad_request, invalid_field
from tpudeck_emulator.cloud.compute.machine_types import MACHINE_TYPES, T4, Accelerator, MachineType
from tpudeck_emulator.cloud.compute.resources import Collection, Site, parse_url, valid_name
from tpudeck_emulator.cloud.status import Json, ReasonError
from tpudeck_emulator.settings import ProjectId

_ECHOED = (
    "advancedMachineFeatures",
    "description",
    "reservationAffinity",
    "shieldedInstanceConfig",
    "tags",
)
_OLDER_SERIES = ("e2", "n1", "g2", "a2")  # the rest have only gVNIC
_MOST_CPUS_BY_T4S = {1: 48, 2: 48, 4: 96}


class Spec(NamedTuple):
    """An insert request that has passed."""

    name: str
    zone: str
    machine: MachineType
    accelerator: Accelerator | None
    chips: int
    disks: list[disks.Attachment]
    labels: dict[str, str]
    metadata: dict[str, str]
    patience: int
    settings: Json  # the fields that never change

    @property
    def is_public(self) -> bool:
        return "accessConfigs" in self.settings["networkInterfaces"][0]

    @property
    def is_spot(self) -> bool:
        return bool(self.settings["scheduling"]["preemptible"])

    @property
    def is_flex(self) -> bool:
        return bool(self.settings["scheduling"]["provisioningModel"] == "FLEX_START")

    @property
    def ends_deleted(self) -> bool:
        return bool(self.settings["scheduling"].get("instanceTerminationAction") == "DELETE")


def accept(site: Site, zone: str, request: Json, existing: Collection[disks.Disk]) -> Spec:
    name, scope, labels = valid_name(request), f"zones/{zone}", request.get("labels", {})
    check_labels(labels, request.get("tags", {}).get("items", []))
    if policies := request.get("resourcePolicies"):
        reason = "A workload policy goes on a managed instance group, and no other is served."
        raise invalid_field("resource.resourcePolicies[0]", policies[0], reason)
    machine = _machine_type(zone, request.get("machineType", ""))
    threads = request.get("advancedMachineFeatures", {}).get("threadsPerCore")
    if machine.name == "ct6e-standard-8t" and threads != 1:
        field = "resource.advancedMachineFeatures.threadsPerCore"
        raise invalid_field(field, threads, f"For {machine.name} it must be 1.")
    accelerator, count = _accelerators(zone, machine, request)
    attached = disks.attachments(site, scope, request, machine, existing)
    settings = {
        "machineType": site.link(f"{scope}/machineTypes/{machine.name}"),
        "canIpForward": request.get("canIpForward", False),
        "deletionProtection": request.get("deletionProtection", False),
        "disks": [*(each.fields for each in attached), *disks.local_ssds(machine, len(attached))],
        "networkInterfaces": [_interface(site, zone, machine, _only(request, "networkInterfaces"))],
        "scheduling": scheduling.accept(request, machine, bool(count)),
        **{field: request[field] for field in _ECHOED if request.get(field)},
    }
    if accelerator:
        kind = site.link(f"{scope}/acceleratorTypes/{accelerator.name}")
        settings["guestAccelerators"] = [{"acceleratorType": kind, "acceleratorCount": count}]
    if request.get("serviceAccounts"):
        settings["serviceAccounts"] = [_account(site.project, _only(request, "serviceAccounts"))]
    metadata = metadata_items(request.get("metadata", {}))
    patience = scheduling.patience(request, settings["scheduling"])
    return Spec(
        name, zone, machine, accelerator, count, attached, labels, metadata, patience, settings
    )


def check_labels(labels: dict[str, str], tags: list[str]) -> None:
    for complaint in limits.complaints(labels, tags, {}):
        raise ReasonError(400, "invalid", complaint)


def metadata_items(metadata: Json) -> dict[str, str]:
    items: dict[str, str] = {}
    for item in metadata.get("items", []):
        if (key := item.get("key", "")) in items:
            raise invalid_field("resource.metadata", key, "Metadata has duplicate keys.")
        items[key] = item.get("value", "")
    for complaint in limits.complaints({}, [], items):
        raise ReasonError(400, "invalid", complaint)
    return items


def _only(request: Json, field: str) -> Json:
    entries: list[Json] = request.get(field, [])
    if len(entries) != 1:
        raise invalid_field(f"resource.{field}", len(entries), "The emulator takes exactly one.")
    return entries[0]


def _machine_type(zone: str, url: str) -> MachineType:
    field = "resource.machineType"
    _, scope, name = parse_url(field, url, "machineTypes")
    machine = MACHINE_TYPES.get(name)
    if not machine or zone not in machine.zones or scope != f"zones/{zone}":
        reason = f"Machine type with name '{name}' does not exist in zone '{zone}'."
        raise invalid_field(field, url, reason)
    return machine


def _accelerators(zone: str, machine: MachineType, request: Json) -> tuple[Accelerator | None, int]:
    if not request.get("guestAccelerators"):
        return machine.accelerator, machine.chips
    field, given = "resource.guestAccelerators[0]", _only(request, "guestAccelerators")
    url, count = given.get("acceleratorType", ""), given.get("acceleratorCount", 0)
    _, scope, name = parse_url(f"{field}.acceleratorType", url, "acceleratorTypes")
    accelerator = T4 if machine.series == "n1" else machine.accelerator
    if not accelerator or name != accelerator.name:
        raise bad_request(f"[{machine.name}, {name}] features are not compatible for an instance.")
    if zone not in accelerator.zones or scope != f"zones/{zone}":
        reason = f"Accelerator type '{name}' does not exist in zone '{zone}'."
        raise invalid_field(f"{field}.acceleratorType", url, reason)
    fits = machine.cpus <= _MOST_CPUS_BY_T4S.get(count, 0)
    if not (fits if accelerator is T4 else count == machine.chips):
        reason = f"{machine.name} cannot have that many of {name}."
        raise invalid_field(f"{field}.acceleratorCount", count, reason)
    return accelerator, count


def _interface(site: Site, zone: str, machine: MachineType, interface: Json) -> Json:
    def link(field: str, collection: str) -> str:
        return site.link(f"{collection}/{interface.get(field, 'default').rpartition('/')[2]}")

    filled: Json = {
        "kind": "compute#networkInterface",
        "name": "nic0",
        "stackType": interface.get("stackType", "IPV4_ONLY"),
        "network": link("network", "global/networks"),
        "subnetwork": link("subnetwork", f"regions/{region_of(zone)}/subnetworks"),
    }
    if kind := interface.get("nicType"):
        if kind != "GVNIC" and machine.series not in _OLDER_SERIES and not flipped("lenient-gpus"):
            raise bad_request(f"NicType {kind} cannot be used by {machine.name}. Use GVNIC.")
        filled["nicType"] = kind
    if interface.get("accessConfigs"):
        defaults = {"type": "ONE_TO_ONE_NAT", "name": "external-nat", "networkTier": "PREMIUM"}
        config = _only(interface, "accessConfigs")
        filled["accessConfigs"] = [{"kind": "compute#accessConfig", **defaults, **config}]
    return filled


def _account(project: ProjectId, account: Json) -> Json:
    email = account.get("email", "default")
    return account | {"email": project.default_account if email == "default" else email}
