"""What an instance's metadata server tells it."""

import json
import math
from typing import TYPE_CHECKING

from tpudeck_emulator.cloud.compute.machine_types import Accelerator
from tpudeck_emulator.cloud.guest import project_attributes, service_account

if TYPE_CHECKING:
    from tpudeck_emulator.cloud.compute.instance import Instance

_FLAT_HOSTS = {1: "1x1", 4: "2x2", 8: "2x4"}


def metadata(instance: "Instance") -> dict[str, str]:
    host, project, spec = instance.host, instance.project, instance.spec
    scheduling, attributes = spec.settings["scheduling"], instance.items
    if spec.accelerator and spec.accelerator.generation:
        attributes = attributes | _tpu_attributes(instance, spec.accelerator)
    keys = {
        "hostname": f"{host.name}.{spec.zone}.c.{project.id}.internal",
        "id": instance.uid,
        "machine-type": f"projects/{project.number}/machineTypes/{spec.machine.name}",
        "maintenance-event": "NONE",
        "name": host.name,
        "network-interfaces/0/ip": host.internal_ip,
        "network-interfaces/0/access-configs/0/external-ip": host.external_ip or "",
        "preempted": str(instance.has_notice).upper(),
        "scheduling/automatic-restart": str(scheduling["automaticRestart"]).upper(),
        "scheduling/on-host-maintenance": scheduling["onHostMaintenance"],
        "scheduling/preemptible": str(spec.is_spot).upper(),
        "upcoming-maintenance": json.dumps({"error": "no notifications have been received yet"}),
        "zone": f"projects/{project.number}/zones/{spec.zone}",
        **{f"attributes/{key}": value for key, value in attributes.items()},
    }
    for account in spec.settings.get("serviceAccounts", []):
        keys |= service_account(host, account["email"], account.get("scopes", []))
    return {
        "project/project-id": project.id,
        "project/numeric-project-id": project.number,
        **project_attributes(host, project),
        **{f"instance/{key}": value for key, value in keys.items()},
    }


def may_publish(instance: "Instance") -> bool:
    """Whether it has guest attributes. Its own setting comes before the project's."""
    shared = instance.host.machine.project_metadata.get(instance.project.id, {})
    return (shared | instance.items).get("enable-guest-attributes", "").upper() == "TRUE"


def _tpu_attributes(instance: "Instance", tpu: Accelerator) -> dict[str, str]:
    is_flat = tpu.generation == "v6e"
    own = _FLAT_HOSTS[instance.spec.chips] if is_flat else "2x2x1"
    topology, workers = instance.seat or (own, [instance.short_name])
    axes, per_host = ([*map(int, each.split("x")), 1][:3] for each in (topology, own))
    name = f"{tpu.generation}-{math.prod(axes) * (1 if is_flat else 2)}"
    environment = {
        "CHIPS_PER_HOST_BOUNDS": ",".join(map(str, per_host)),
        "HOST_BOUNDS": ",".join(str(a // b) for a, b in zip(axes, per_host, strict=True)),
        "TOPOLOGY": topology,
        "TPU_ACCELERATOR_TYPE": name,
        "TPU_WORKER_ID": instance.worker,
    }
    return {
        "accelerator-type": name,
        "agent-worker-number": str(instance.worker),
        "tpu-env": "".join(f"{key}: '{value}'\n" for key, value in environment.items()),
        "worker-network-endpoints": ",".join(workers),
    }
