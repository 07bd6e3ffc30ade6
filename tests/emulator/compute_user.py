"""A person with Google's Compute Engine client."""

import asyncssh
from google.cloud import compute_v1

ZONE, REGION = "us-central1-c", "us-central1"
PROJECT = {"project": "emulated-project"}
HERE = {**PROJECT, "zone": ZONE}
FAMILIES = "projects/ubuntu-os-accelerator-images/global/images/family/"
GPU_IMAGE = FAMILIES + "ubuntu-accelerator-2204-amd64-with-nvidia-580"
TERMINATE = {"on_host_maintenance": "TERMINATE"}
SPOT = {"provisioning_model": "SPOT"}
FLEX = {
    **TERMINATE,
    "provisioning_model": "FLEX_START",
    "instance_termination_action": "DELETE",
    "max_run_duration": {"seconds": 3600},
}
METADATA = "curl -sf --noproxy '*' -H Metadata-Flavor:Google $GCE_METADATA_HOST/computeMetadata/v1"


def boot_disk(image=GPU_IMAGE, **parameters):
    parameters["source_image"] = image
    return {"boot": True, "auto_delete": True, "initialize_params": parameters}


class Compute:
    def __init__(self, user):
        self.user = user
        self.instances = user.client(compute_v1.InstancesClient)
        self.disks = user.client(compute_v1.DisksClient)
        self.groups = user.client(compute_v1.InstanceGroupManagersClient)
        self.templates = user.client(compute_v1.InstanceTemplatesClient)
        self.policies = user.client(compute_v1.ResourcePoliciesClient)
        self.operations = user.client(compute_v1.ZoneOperationsClient)

    def outcome(self, operation):
        """The code of its error, if it fails. The client's own `result` would poll Google."""
        asked = {**PROJECT, "operation": operation.name}
        if operation.zone:
            done = self.operations.wait(**asked, zone=operation.zone.rpartition("/")[2])
        elif operation.region:
            done = self.user.client(compute_v1.RegionOperationsClient).wait(**asked, region=REGION)
        else:
            done = self.user.client(compute_v1.GlobalOperationsClient).wait(**asked)
        assert done.status == compute_v1.Operation.Status.DONE
        return next((error.code for error in done.error.errors), None)

    def finish(self, *operations):
        assert not any(map(self.outcome, operations))

    def properties(self, script=""):
        items = {
            "ssh-keys": self.user.key_line("ada"),
            "enable-guest-attributes": "TRUE",
            "startup-script": script,
        }
        return {
            "disks": [boot_disk()],
            "network_interfaces": [{"access_configs": [{}]}],
            "metadata": {"items": [{"key": key, "value": text} for key, text in items.items()]},
            "scheduling": TERMINATE,
        }

    def insert(self, name, machine="a2-highgpu-2g", zone=ZONE, script="", **fields):
        named = {"name": name, "machine_type": f"zones/{zone}/machineTypes/{machine}"}
        instance = self.properties(script) | named | fields
        return self.instances.insert_unary(**PROJECT, zone=zone, instance_resource=instance)

    def on(self, name, verb, **options):
        return getattr(self.instances, f"{verb}_unary")({**HERE, "instance": name, **options})

    def get(self, name):
        return self.instances.get(**HERE, instance=name)

    def ssh(self, name):
        asked = {**HERE, "instance": name, "query_path": "hostkeys/"}
        items = self.instances.get_guest_attributes(asked).query_value.items
        keys = [asyncssh.import_public_key(f"{item.key} {item.value}") for item in items]
        address = self.get(name).network_interfaces[0].access_configs[0].nat_i_p
        return self.user.ssh_to(address, known_hosts=(keys, [], []))

    def insert_template(self, name, **fields):
        disks = [boot_disk(FAMILIES + "ubuntu-accel-2404-amd64-tpu-tpu7x")]
        tpu = {"machine_type": "tpu7x-standard-4t", "disks": disks}
        template = {"name": name, "properties": self.properties() | tpu | fields}
        return self.templates.insert_unary(**PROJECT, instance_template_resource=template)

    def prepare(self, name, topology="2x2x2", **fields):
        workload = {"type_": "HIGH_THROUGHPUT", "accelerator_topology": topology}
        policy = {"name": name, "workload_policy": workload}
        self.finish(
            self.insert_template(name, **fields),
            self.policies.insert_unary(**PROJECT, region=REGION, resource_policy_resource=policy),
        )

    def group_fields(self, name):
        return {
            "name": name,
            "target_size": 2,
            "target_size_policy": {"mode": "BULK"},
            "instance_template": f"global/instanceTemplates/{name}",
            "instance_lifecycle_policy": {"default_action_on_failure": "DO_NOTHING"},
            "resource_policies": {"workload_policy": f"regions/{REGION}/resourcePolicies/{name}"},
        }

    def insert_group(self, name, **fields):
        group = self.group_fields(name) | fields
        return self.groups.insert_unary(**HERE, instance_group_manager_resource=group)

    def group(self, name):
        return self.groups.get(**HERE, instance_group_manager=name)

    def members(self, name):
        return list(self.groups.list_managed_instances(**HERE, instance_group_manager=name))

    def delete_sources(self, name):
        self.finish(
            self.templates.delete_unary(**PROJECT, instance_template=name),
            self.policies.delete_unary(**PROJECT, region=REGION, resource_policy=name),
        )

    def left(self, name):
        return [path for path in self.user.emulator.compute_resources() if f"/{name}" in path]
