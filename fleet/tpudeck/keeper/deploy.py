"""Put the keeper on a small VM of its own, where it serves a bucket while laptops sleep."""

import hashlib
import importlib.metadata
import secrets
import time
from typing import Any

from tpudeck.agents import bootstrap
from tpudeck.cloud.compute.keeper_vm import MACHINE as MACHINE
from tpudeck.cloud.compute.keeper_vm import KeeperVms
from tpudeck.concurrency import Backoff
from tpudeck.config.settings import gcloud_property
from tpudeck.errors import CloudError, Conflict, InvalidInput, TpudeckError
from tpudeck.hosts.bundle import keeper_bundle
from tpudeck.keeper import spend
from tpudeck.model.progress import Say
from tpudeck.model.slices import OWNER_LABEL, STORE_LABEL
from tpudeck.recovery import heartbeat
from tpudeck.services import Services

COST = "about $16 a month at us-central1's list prices, with its disk and address"
ROLES = (
    "roles/tpu.admin, roles/compute.instanceAdmin.v1 for slices on Compute Engine,"
    " roles/iam.serviceAccountUser, and roles/storage.objectUser on the bucket"
)
_PATIENCE = 900.0
_SERVICES = (
    "tpu", "compute", "storage", "cloudbilling", "cloudresourcemanager", "secretmanager", "logging",
)  # fmt: skip
_USER = "tpudeck"
# Under OS Login, whose presence is tested for, the guest agent makes no account from a key.
_OWN_ACCOUNT = f"""\
if command -v google_authorized_keys >/dev/null; then
  id {_USER} || useradd --create-home --shell /bin/bash {_USER}
  echo '{_USER} ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/{_USER}
fi
"""
_NEEDS = (
    "asyncssh", "google-auth", "google-cloud-billing", "google-cloud-common",
    "google-cloud-compute", "google-cloud-tpu", "msgspec", "platformdirs", "psutil", "requests",
)  # fmt: skip


def vm_name(bucket: str) -> str:
    return f"tpudeck-keeper-{hashlib.sha256(bucket.encode()).hexdigest()[:6]}"


async def deploy(
    services: Services, bucket: str, zone: str | None, account: str | None, say: Say
) -> None:
    """Create the VM and wait for its heartbeat. Any old one goes: its state is in the bucket."""
    await bootstrap.check_bucket(services.runs, bucket)
    instances = KeeperVms(services.settings.require_project(), services.providers.session)
    name = vm_name(bucket)
    existing = await _existing(instances, name)
    zone = zone or (_zone_of(existing[0]) if existing else services.settings.zone)
    if not zone:
        raise InvalidInput(
            "No zone is set for the keeper's VM. Pass --zone, such as us-central1-a."
        )
    if existing and not account:
        account = existing[0].get("serviceAccounts", [{}])[0].get("email")
    deployment = secrets.token_hex(6)
    pointer = f"deployments/{deployment}.json"
    wanted = {
        "requirements": [f"{need}=={importlib.metadata.version(need)}" for need in _NEEDS],
        "environment": _environment(bucket, deployment),
    }
    await services.runs.in_bucket(
        bucket,
        lambda blobs: bootstrap.write_pointer(blobs, pointer, keeper_bundle(), ["vm.py"], **wanted),
    )
    await spend.upload_settings(services, bucket)
    await remove(services, bucket, say)
    key = (await services.workers()).public_key()
    store = bootstrap.store_label(services.runs, bucket)
    labels = {OWNER_LABEL: services.settings.owner, STORE_LABEL: store}
    script = bootstrap.startup_script(_USER, bucket, pointer)
    metadata = {
        "ssh-keys": f"{_USER}:{key} {_USER}",  # this is what creates the account
        "enable-oslogin": "FALSE",  # or else it would not
        "startup-script": f"#!/bin/bash\n{script}",
    }
    say(f"Creating {name} in {zone}.")
    try:
        await instances.create(zone, name, account, labels, metadata)
    except CloudError as error:
        if "requireOsLogin" not in str(error):
            raise
        say("Your organisation requires OS Login, so the VM makes the keeper's account itself.")
        del metadata["enable-oslogin"]
        metadata["startup-script"] = f"#!/bin/bash\n{_OWN_ACCOUNT}{script}"
        await instances.create(zone, name, account, labels, metadata)
    say("Waiting for its first heartbeat. It installs its packages first, which takes minutes.")
    deadline, backoff = time.monotonic() + _PATIENCE, Backoff(0.6, 10, 1.2)
    while deployment not in [b.deployment for b in await heartbeat.serving(services.runs, bucket)]:
        if time.monotonic() > deadline:
            raise TpudeckError(
                f"{name} gave no heartbeat in {_PATIENCE / 60:.0f} minutes, and is being billed."
                f" Its account needs {ROLES}. `gcloud compute instances get-serial-port-output"
                f" {name} --zone {zone}` shows its log; `tpudeck keeper deploy --remove` ends it."
            )
        await backoff.wait()


async def remove(services: Services, bucket: str, say: Say) -> bool:
    """Delete the bucket's keeper VM. Return whether there was one."""
    instances = KeeperVms(services.settings.require_project(), services.providers.session)
    name = vm_name(bucket)
    existing = await _existing(instances, name)
    for zone in map(_zone_of, existing):
        say(f"Deleting {name} in {zone}.")
        await instances.delete(zone, name)
        await heartbeat.withdraw(services, bucket, deployment=name)
    return bool(existing)


async def _existing(instances: KeeperVms, name: str) -> list[dict[str, Any]]:
    found = await instances.named(name)
    if any(not {OWNER_LABEL, STORE_LABEL} <= vm.get("labels", {}).keys() for vm in found):
        raise Conflict(f"A VM called {name} exists that tpudeck did not make. Rename or delete it.")
    return found


def _zone_of(instance: dict[str, Any]) -> str:
    return str(instance["zone"]).rpartition("/")[2]


def _environment(bucket: str, deployment: str) -> dict[str, str]:
    variables = {
        "TPUDECK_BUCKET": bucket,
        "TPUDECK_CREDENTIALS": "metadata",
        "TPUDECK_DEPLOYMENT": deployment,
        "CLOUDSDK_CORE_ACCOUNT": "lab",  # its name in the history
    }
    for service in _SERVICES:
        if override := gcloud_property("api_endpoint_overrides", service):
            variables[f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}"] = override
    return variables
