"""What Compute Engine demands of a managed instance group."""

import math

from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute.errors import bad_request, invalid_field
from tpudeck_emulator.cloud.compute.instance_rules import Spec
from tpudeck_emulator.cloud.compute.machine_types import ZONES, topologies
from tpudeck_emulator.cloud.compute.resources import valid_name
from tpudeck_emulator.cloud.compute.templates import Policy, Template
from tpudeck_emulator.cloud.status import Json

_LONGEST_BASE_NAME = 58
_MOST_INSTANCES = 2304
_CHIPS_A_HOST = 4


def base_name(request: Json) -> str:
    name = valid_name(request, "baseInstanceName" if "baseInstanceName" in request else "name")
    if len(name) > _LONGEST_BASE_NAME:
        reason = f"Must be 1 to {_LONGEST_BASE_NAME} characters long."
        raise invalid_field("resource.baseInstanceName", name, reason)
    return name


def choose_zone(scope: str, request: Json, template: Template) -> str:
    """A regional group takes the first of its zones that has the machine type."""
    kind, _, place = scope.partition("/")
    distribution = request.get("distributionPolicy", {})
    if kind == "zones":
        if distribution:
            raise bad_request("Only a regional group has a distributionPolicy.")
        return place
    redistribution = request.get("updatePolicy", {}).get("instanceRedistributionType")
    if (distribution.get("targetShape"), redistribution) != ("ANY_SINGLE_ZONE", "NONE"):
        raise bad_request(
            "A regional group needs the targetShape ANY_SINGLE_ZONE, and the "
            "instanceRedistributionType NONE."
        )
    there = [zone for zone in ZONES if region_of(zone) == place]
    named = [each.get("zone", "").rpartition("/")[2] for each in distribution.get("zones", [])]
    if stray := set(named).difference(there):
        raise invalid_field("resource.distributionPolicy.zones", min(stray), f"Not in {place}.")
    return min(named or there, key=lambda zone: zone not in template.zones)


def check(request: Json, member: Spec, template: Template, policy: Policy | None) -> None:
    """`member` is an instance as the group would make it."""
    for source in filter(None, (template, policy)):
        source.require_ready()
        if source.scope not in ("global", f"regions/{region_of(member.zone)}"):
            raise bad_request(f"'{source.name}' is not in the region of the group.")
    action = request.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure", "REPAIR")
    if action != "DO_NOTHING":
        field = "resource.instanceLifecyclePolicy.defaultActionOnFailure"
        raise invalid_field(field, action, "The emulator's groups take only DO_NOTHING.")
    if member.is_spot and member.ends_deleted:
        raise bad_request(
            "Spot virtual machines with termination action set to DELETE cannot be used with "
            "Managed Instance Groups."
        )
    if policy and policy.topology:
        _check_slice(request, member, policy.topology)


def check_size(size: int | None, member: Spec, topology: str) -> int:
    field = "resource.targetSize"
    if size is None or not 0 <= size <= _MOST_INSTANCES:
        raise invalid_field(field, size, f"It is required, from 0 to {_MOST_INSTANCES}.")
    if topology and size not in (0, hosts := _chips(topology) // _CHIPS_A_HOST):
        reason = f"The topology {topology} takes {hosts} instances of {member.machine.name}."
        raise invalid_field(field, size, reason)
    for disk, is_new, fields in member.disks:
        is_shared = not is_new and fields["mode"] == "READ_WRITE"
        if size > 1 and (is_shared or (is_new and not disk.short_name.startswith(member.name))):
            raise bad_request(f"Only one instance can write to the disk '{disk.name}'.")
    return size


def _check_slice(request: Json, member: Spec, topology: str) -> None:
    tpu = member.accelerator
    is_tpu = tpu and tpu.generation and member.chips == _CHIPS_A_HOST
    if not (tpu and is_tpu and topology in topologies(tpu) and _chips(topology) > _CHIPS_A_HOST):
        raise bad_request(
            f"The accelerator topology {topology} is not supported for {member.machine.name}."
        )
    if request.get("targetSizePolicy", {}).get("mode") != "BULK":
        raise bad_request(
            "MIGs with TPU accelerator topology require BULK mode in target size policy"
        )


def _chips(topology: str) -> int:
    return math.prod(map(int, topology.split("x")))
