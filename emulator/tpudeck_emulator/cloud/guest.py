"""What a host is told about itself, and what it publishes in return."""

import json
from typing import TYPE_CHECKING

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud.status import Json
from tpudeck_emulator.host.host import Host
from tpudeck_emulator.settings import ProjectId

if TYPE_CHECKING:
    from tpudeck_emulator.cloud.node import Node

# A node's hosts run in a project of Google's, so the metadata server does not name the user's.
_TENANT, _TENANT_NUMBER = "emulated-tenant-tp", "900000000001"


def metadata(node: "Node", host: Host) -> dict[str, str]:
    """The keys of a host's metadata server."""
    worker, account = str(node.hosts.index(host)), node.settings["serviceAccount"]
    attributes = node.settings.get("metadata", {}) | {
        "accelerator-type": node.shape.name,
        "agent-worker-number": worker,
        "instance-id": node.node_id,
        "tpu-env": _tpu_env(node, worker),
        "worker-network-endpoints": ",".join(map(_endpoint, node.hosts)),
    }
    if request := node.settings.get("queuedResource"):
        attributes["queued-resource-name"] = request
        attributes["queued-resource-id"] = request.rpartition("/")[2]
    instance = {
        "hostname": f"{host.name}.{node.zone}.c.{_TENANT}.internal",
        "id": str(int(node.uid) + host.number),
        "maintenance-event": "NONE",
        "name": host.name,
        "network-interfaces/0/ip": host.internal_ip,
        "network-interfaces/0/access-configs/0/external-ip": host.external_ip or "",
        "preempted": str(node.has_notice).upper(),
        "scheduling/preemptible": str(node.is_spot).upper(),
        "upcoming-maintenance": json.dumps({"error": "no notifications have been received yet"}),
        "zone": f"projects/{_TENANT_NUMBER}/zones/{node.zone}",
        **service_account(host, account["email"], account["scope"]),
        **{f"attributes/{key}": value for key, value in attributes.items()},
    }
    return {
        "project/project-id": _TENANT,
        "project/numeric-project-id": _TENANT_NUMBER,
        **project_attributes(host, node.project),
        **{f"instance/{key}": value for key, value in instance.items()},
    }


def _endpoint(host: Host) -> str:
    if flipped("bare-endpoints"):
        return host.internal_ip  # Google gives a name, which nothing here could resolve
    return f"{host.name}:{host.number}:{host.internal_ip}"


def project_attributes(host: Host, project: ProjectId) -> dict[str, str]:
    items = host.machine.project_metadata.get(project.id, {})
    return {f"project/attributes/{key}": value for key, value in items.items()}


def service_account(host: Host, email: str, scopes: list[str]) -> dict[str, str]:
    """The keys under `instance/` that tell a host who it acts as, and give it a token."""
    lifetime = 30 if flipped("short-tokens") else 3599
    token = {"access_token": host.token, "expires_in": lifetime, "token_type": "Bearer"}
    keys = {
        "aliases": "default",
        "email": email,
        "scopes": "".join(f"{scope}\n" for scope in scopes),
        "token": json.dumps(token),
    }
    return {
        f"service-accounts/{name}/{key}": value
        for name in ("default", email)
        for key, value in keys.items()
    }


def attributes(host: Host, query_path: str) -> list[Json]:
    """A host's guest attributes under a path: nothing, `namespace/` or `namespace/key`."""
    namespace, _, key = query_path.strip("/").partition("/")
    published = {"deviceInfo": lambda: {"hostname": host.name}, "hostkeys": host.ssh.public_keys}
    return [
        {"namespace": its_namespace, "key": its_key, "value": value}
        for its_namespace, read in published.items()
        if namespace in ("", its_namespace)
        for its_key, value in read().items()
        if key in ("", its_key)
    ]


def _megascale(node: "Node") -> dict[str, str]:
    """What JAX reads to join slices. The coordinator is the first slice's first worker."""
    if flipped("no-megascale") or not (node.multislice and node.multislice[0].hosts):
        return {}
    return {
        "MEGASCALE_COORDINATOR_ADDRESS": node.multislice[0].hosts[0].internal_ip,
        "MEGASCALE_NUM_SLICES": str(len(node.multislice)),
        "MEGASCALE_SLICE_ID": str(node.multislice.index(node)),
    }


def _tpu_env(node: "Node", worker: str) -> str:
    shape = node.shape
    axes = [*map(int, shape.topology.split("x")), 1][:3]
    per_host = axes if shape.hosts == 1 else [2, 2, 1]
    chip_bounds = ",".join(map(str, per_host))
    host_bounds = ",".join(str(axis // own) for axis, own in zip(axes, per_host, strict=True))
    values = {
        "ACCELERATOR_TYPE": shape.name,
        "CHIPS_PER_HOST_BOUNDS": chip_bounds,
        "CONSUMER_PROJECT_ID": node.project.id,
        "CONSUMER_PROJECT_NUMBER": node.project.number,
        "HOST_BOUNDS": host_bounds,
        **_megascale(node),
        "NODE_ID": node.node_id,
        "PREEMPTIBLE": str(node.is_spot).lower(),
        "SERVICE_NAME": "tpu.googleapis.com",
        "TOPOLOGY": shape.topology,
        "TPU_CHIPS_PER_PROCESS_BOUNDS": chip_bounds,
        "TPU_PROCESS_BOUNDS": host_bounds,
        "TYPE": shape.generation.config_type,
        "UID": node.uid,
        "WORKER_ID": worker,
        "ZONE": node.zone,
    }
    return "".join(f"{key}: '{value}'\n" for key, value in values.items())
