"""The fields of the messages that requests carry, or in which enums travel.

A type is a Python type, the name of a message or an enum, `[type]` for a list, `{str: type}` for a
map, or a set of the strings allowed. Discovery documents give no numbers for enums; these are from
Google's protos.
"""

from typing import Any

from tpudeck_emulator.api import rest_messages


def _numbered(names: str) -> dict[str, int]:
    """Number the names from zero. A dash skips a number that is not in use."""
    return {name: number for number, name in enumerate(names.split()) if name != "-"}


ENUMS = {
    "AcceleratorFamily": _numbered("TYPE_UNSPECIFIED - V2 - V3 - - V4 - V5LITE_POD V5P V6E"),
    "ApiVersion": _numbered("API_VERSION_UNSPECIFIED V1_ALPHA1 V1 V2_ALPHA1 V2"),
    "DiskMode": _numbered("DISK_MODE_UNSPECIFIED READ_WRITE READ_ONLY"),
    "GeoType": _numbered("TYPE_UNSPECIFIED GLOBAL REGIONAL MULTI_REGIONAL"),
    "Health": _numbered(
        "HEALTH_UNSPECIFIED HEALTHY - TIMEOUT UNHEALTHY_TENSORFLOW UNHEALTHY_MAINTENANCE"
    ),
    "NodeState": _numbered(
        "STATE_UNSPECIFIED CREATING READY RESTARTING REIMAGING DELETING REPAIRING - STOPPED "
        "STOPPING STARTING PREEMPTED TERMINATED HIDING HIDDEN UNHIDING UNKNOWN"
    ),
    "QueueState": _numbered(
        "STATE_UNSPECIFIED CREATING ACCEPTED PROVISIONING FAILED DELETING ACTIVE SUSPENDING "
        "SUSPENDED WAITING_FOR_RESOURCES"
    ),
    "SecretVersionState": _numbered("STATE_UNSPECIFIED ENABLED DISABLED DESTROYED"),
    "ServiceState": _numbered("STATE_UNSPECIFIED DISABLED ENABLED"),
    "StateInitiator": _numbered("STATE_INITIATOR_UNSPECIFIED USER SERVICE"),
}

# `object` stands for output-only values, which a request may echo and the service ignores.
MESSAGES: dict[str, dict[str, Any]] = {
    "AcceleratorConfig": {"type": "AcceleratorFamily", "topology": str},
    "AcceleratorType": {"name": str, "type": str, "acceleratorConfigs": ["AcceleratorConfig"]},
    "AttachedDisk": {"sourceDisk": str, "mode": "DiskMode"},
    "BootDiskConfig": {"customerEncryptionKey": "CustomerEncryptionKey"},
    "CustomerEncryptionKey": {"kmsKeyName": str},
    "Empty": {},
    "GeoTaxonomy": {"type": "GeoType", "regions": [str]},
    "GetGuestAttributesRequest": {"queryPath": str, "workerIds": [str]},
    "Guaranteed": {"minDuration": str},
    "Interval": {"startTime": str, "endTime": str},
    "MultisliceParams": {"nodeCount": int, "nodeIdPrefix": str},
    "NetworkConfig": {
        "network": str,
        "subnetwork": str,
        "enableExternalIps": bool,
        "canIpForward": bool,
        "queueCount": int,
    },
    "Node": {
        "acceleratorConfig": "AcceleratorConfig",
        "acceleratorType": str,
        "apiVersion": "ApiVersion",
        "bootDiskConfig": "BootDiskConfig",
        "cidrBlock": str,
        "createTime": str,
        "dataDisks": ["AttachedDisk"],
        "description": str,
        "health": "Health",
        "healthDescription": str,
        "id": object,
        "labels": {str: str},
        "metadata": {str: str},
        "multisliceNode": bool,
        "name": str,
        "networkConfig": "NetworkConfig",
        "networkConfigs": ["NetworkConfig"],
        "networkEndpoints": [object],
        "protectionTier": object,
        "queuedResource": str,
        "runtimeVersion": str,
        "schedulingConfig": "SchedulingConfig",
        "serviceAccount": "ServiceAccount",
        "shieldedInstanceConfig": "ShieldedInstanceConfig",
        "state": "NodeState",
        "symptoms": [object],
        "tags": [str],
        "upcomingMaintenance": object,
    },
    "NodeSpec": {
        "multisliceParams": "MultisliceParams",
        "node": "Node",
        "nodeId": str,
        "parent": str,
    },
    "QueuedResource": {
        "createTime": str,
        "guaranteed": "Guaranteed",
        "name": str,
        "queueingPolicy": "QueueingPolicy",
        "reservationName": str,
        "spot": "Empty",
        "state": "QueuedResourceState",
        "tpu": "Tpu",
    },
    "QueuedResourceState": {
        "acceptedData": "Empty",
        "activeData": "Empty",
        "creatingData": "Empty",
        "deletingData": "Empty",
        "failedData": object,
        "provisioningData": "Empty",
        "state": "QueueState",
        "stateInitiator": "StateInitiator",
        "suspendedData": "Empty",
        "suspendingData": "Empty",
    },
    "QueueingPolicy": {
        "validAfterDuration": str,
        "validAfterTime": str,
        "validInterval": "Interval",
        "validUntilDuration": str,
        "validUntilTime": str,
    },
    "SchedulingConfig": {"preemptible": bool, "reserved": bool, "spot": bool},
    "ServiceAccount": {"email": str, "scope": [str]},
    "ShieldedInstanceConfig": {"enableSecureBoot": bool},
    "Tpu": {"nodeSpec": ["NodeSpec"]},
    **rest_messages.MESSAGES,
}

ALPHA = "v2alpha1"
# No proto that Google publishes numbers these enums, so they travel as names.
_MODELS = {"PROVISIONING_MODEL_UNSPECIFIED", "STANDARD", "SPOT", "RESERVATION_BOUND"}
_WORKLOADS = {"WORKLOAD_TYPE_UNSPECIFIED", "THROUGHPUT_OPTIMIZED", "AVAILABILITY_OPTIMIZED"}
# How the TPU API's v2alpha1 differs from its v2. None marks a field that only v2 has.
_ALPHA_CHANGES: dict[str, dict[str, Any]] = {
    "AttachedDisk": {"workerIds": [str]},
    "BootDiskConfig": {
        "diskSizeGb": str,
        "enableConfidentialCompute": bool,
        "provisionedIops": str,
        "provisionedThroughput": str,
        "sourceImage": str,
        "storagePool": str,
    },
    "Guaranteed": {"reserved": bool},
    "MultiNodeParams": MESSAGES["MultisliceParams"] | {"workloadType": _WORKLOADS},
    "Node": {"autocheckpointEnabled": bool, "protectionTier": None},
    "NodeSpec": {"multiNodeParams": "MultiNodeParams", "multisliceParams": None},
    "QueuedResource": {
        "bestEffort": "Empty",
        "provisioningModel": {*_MODELS, "FLEX_START"},
        "runDuration": "RunDuration",
    },
    "RunDuration": {"maxRunDuration": str, "terminationTime": str},
    "SchedulingConfig": {
        "provisioningModel": _MODELS,
        "reservationName": str,
        "terminationTimestamp": str,
    },
    "Tpu": {},
}


def in_version(version: str, kind: Any) -> Any:
    """The type that stands for a type of v2 in this version of the TPU API."""
    if isinstance(kind, list):
        return [in_version(version, kind[0])]
    differs = version == ALPHA and isinstance(kind, str) and kind in _ALPHA_CHANGES
    return f"{ALPHA}.{kind}" if differs else kind


MESSAGES |= {
    in_version(ALPHA, message): {
        name: in_version(ALPHA, kind)
        for name, kind in (MESSAGES.get(message, {}) | changes).items()
        if kind is not None
    }
    for message, changes in _ALPHA_CHANGES.items()
}
