"""What the demo has in Compute Engine: a GPU VM, a TPU7x slice, and a VM with no accelerator."""

from tpudeck_emulator.cloud.compute.engine import Engine
from tpudeck_emulator.cloud.compute.instance import Instance
from tpudeck_emulator.cloud.compute.resources import pacific_time
from tpudeck_emulator.cloud.compute.templates import Policy, Template
from tpudeck_emulator.cloud.status import Json

_IMAGES = "projects/ubuntu-os-accelerator-images/global/images/family/"
_GPU_IMAGE = _IMAGES + "ubuntu-accelerator-2204-amd64-with-nvidia-580"
_TPU_IMAGE = _IMAGES + "ubuntu-accel-2404-amd64-tpu-tpu7x"
_PLAIN_IMAGE = "projects/debian-cloud/global/images/family/debian-12"
_VM_ZONE, _SLICE_ZONE, _REGION = "us-central1-a", "us-central1-c", "regions/us-central1"
_TERMINATE = {"scheduling": {"onHostMaintenance": "TERMINATE"}}


def populate(engine: Engine) -> None:
    for name, machine, properties, hours_old in (
        ("lora-sweep", "a2-highgpu-1g", _properties(_GPU_IMAGE, "tuning") | _TERMINATE, 9.4),
        ("web-server", "e2-small", _properties(_PLAIN_IMAGE, "evals"), 410.0),
    ):
        named = {"name": name, "machineType": f"zones/{_VM_ZONE}/machineTypes/{machine}"}
        spec = engine.instances.accept(_VM_ZONE, properties | named)
        _run(engine.instances.place(spec), hours_old)
    _add_slice(engine, "scaling-laws", hours_old=3.2)


def _add_slice(engine: Engine, name: str, hours_old: float) -> None:
    properties = _properties(_TPU_IMAGE, "pretraining") | _TERMINATE
    properties["machineType"] = "tpu7x-standard-4t"
    workload = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "2x2x2"}
    template = Template(engine.site, "global", {"name": name, "properties": properties})
    policy = Policy(engine.site, _REGION, {"name": name, "workloadPolicy": workload})
    request = {
        "name": name,
        "instanceTemplate": engine.templates.add(template).link,
        "resourcePolicies": {"workloadPolicy": engine.policies.add(policy).link},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "targetSize": 2,
        "targetSizePolicy": {"mode": "BULK"},
    }
    group = engine.groups.place(f"zones/{_SLICE_ZONE}", request)
    group.created = pacific_time(seconds_ago=hours_old * 3600)
    engine.groups.place_members(group)
    for member in group.members:
        _run(member, hours_old)


def _properties(image: str, team: str) -> Json:
    return {
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": image}}],
        "labels": {"team": team},
        "metadata": {"items": [{"key": "enable-guest-attributes", "value": "TRUE"}]},
        "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "serviceAccounts": [{"scopes": ["https://www.googleapis.com/auth/cloud-platform"]}],
    }


def _run(instance: Instance, hours_old: float) -> None:
    instance.power_on()
    instance.created = pacific_time(seconds_ago=hours_old * 3600)
    instance.times["lastStartTimestamp"] = instance.created
