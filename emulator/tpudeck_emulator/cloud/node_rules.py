"""What the TPU API demands of a node, and what it fills in."""

import ipaddress

from tpudeck_emulator.cloud import limits
from tpudeck_emulator.cloud.accelerators import RUNTIME_VERSIONS, Shape, offered_in, region_of
from tpudeck_emulator.cloud.status import Json, invalid, value_not_found
from tpudeck_emulator.settings import ProjectId

_LONGEST_DESCRIPTION = 512
_SETTABLE = (
    "autocheckpointEnabled",
    "bootDiskConfig",
    "cidrBlock",
    "dataDisks",
    "description",
    "labels",
    "metadata",
    "runtimeVersion",
    "schedulingConfig",
    "shieldedInstanceConfig",
    "tags",
)


def accept(project: ProjectId, zone: str, node_id: str, request: Json) -> tuple[Shape, Json]:
    """Check a create request. Returns its shape, and its settings with the defaults filled in."""
    if not limits.NAME.fullmatch(node_id):
        raise invalid(f'The node ID "{node_id}" must match {limits.NAME.pattern}.')
    shape = _shape(zone, request)
    if not (runtime := request.get("runtimeVersion")):
        raise invalid('The "runtime_version" field is required.')
    if runtime not in RUNTIME_VERSIONS:
        raise value_not_found("RuntimeVersion", runtime)
    scheduling = request.get("schedulingConfig", {})
    if scheduling.get("reserved") and (scheduling.get("spot") or scheduling.get("preemptible")):
        raise invalid("A reserved node cannot also be spot or preemptible.")
    if "networkConfig" in request and request.get("networkConfigs"):
        raise invalid("network_config and network_configs are mutually exclusive.")
    if block := request.get("cidrBlock"):
        _check_cidr_block(block)
    check_editable(request)

    networks = request.get("networkConfigs") or [request.get("networkConfig", {})]
    account = request.get("serviceAccount", {})
    return shape, {
        "cidrBlock": subnet_range(region_of(zone)),
        "schedulingConfig": {},
        "shieldedInstanceConfig": {},
        **{name: request[name] for name in _SETTABLE if request.get(name)},
        "networkConfigs": [_with_full_names(network, project, zone) for network in networks],
        "serviceAccount": {
            "email": account.get("email") or project.default_account,
            "scope": account.get("scope") or ["https://www.googleapis.com/auth/cloud-platform"],
        },
    }


def subnet_range(region: str) -> str:
    return f"10.{128 + sum(region.encode()) % 64}.0.0/20"


def check_editable(node: Json) -> None:
    """The rules for the fields that an update can change too."""
    if len(node.get("description", "")) > _LONGEST_DESCRIPTION:
        raise invalid(f"The description is longer than {_LONGEST_DESCRIPTION} characters.")
    labels, tags, metadata = node.get("labels", {}), node.get("tags", []), node.get("metadata", {})
    for complaint in limits.complaints(labels, tags, metadata):
        raise invalid(complaint)


def _shape(zone: str, request: Json) -> Shape:
    name, config = request.get("acceleratorType"), request.get("acceleratorConfig")
    if bool(name) == bool(config):
        raise invalid("Exactly one of accelerator_type and accelerator_config must be specified.")
    offered = offered_in(zone)
    if name:
        if name not in offered:
            raise value_not_found("AcceleratorType", name)
        return offered[name][0]
    for shapes in offered.values():
        for shape in shapes:
            if shape.config == config:
                return shape
    raise value_not_found("AcceleratorConfig", " ".join(request["acceleratorConfig"].values()))


def _check_cidr_block(block: str) -> None:
    try:
        is_valid = ipaddress.IPv4Network(block).prefixlen == 29
    except ValueError:
        is_valid = False
    if not is_valid:
        raise invalid(f'The CIDR block "{block}" must be a /29 block.')


def _with_full_names(config: Json, project: ProjectId, zone: str) -> Json:
    def full(name: str | None, collection: str) -> str:
        name = name or "default"
        return name if "/" in name else f"projects/{project.id}/{collection}/{name}"

    return config | {
        "network": full(config.get("network"), "global/networks"),
        "subnetwork": full(config.get("subnetwork"), f"regions/{region_of(zone)}/subnetworks"),
    }
