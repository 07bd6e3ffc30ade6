"""Each switch changes what the emulator does, so that passing under it means something."""

import json

import asyncssh
import pytest
from google.api_core import exceptions
from google.cloud import common  # noqa: F401 (unfamiliar operations carry a type of its)

from tests.emulator.compute_user import METADATA, Compute
from tests.emulator.test_queued_resources import Queued, delete, path, reaches, state_of
from tests.emulator.user import State, User, closed, finish
from tests.support.cloud import running_emulator
from tests.support.waiting import until
from tpudeck_emulator import Emulator
from tpudeck_emulator.answers import SWITCHES
from tpudeck_emulator.errors import EmulatorError

TRAP = "trap 'touch $BUCKET_MOUNT/told' TERM; ready; sleep 60 & wait"
KEYS_IN_METADATA = {"enable-oslogin": "FALSE"}


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    answers = set(SWITCHES) - {"no-notice"}
    with running_emulator(tmp_path_factory.mktemp("cloud"), answers=answers) as emulator:
        yield User(emulator)


def fields(user, **metadata):
    node = user.node_fields()
    return node | {"metadata": node["metadata"] | KEYS_IN_METADATA | metadata}


def enqueue_pair(user, name, **metadata):
    spec = {"parent": user.location(), "node": fields(user, **metadata)}
    user.enqueue(name, tpu={"node_spec": [spec | {"multislice_params": {"node_count": 2}}]})


def node(user, name):
    return user.tpu.get_node(name=path(user, name, "nodes"))


async def test_on_hosts(user):
    enqueue_pair(user, "pair")
    reaches(user, "pair", Queued.ACTIVE)
    first = node(user, "pair-0")
    assert first.scheduling_config.spot
    async with user.ssh(first) as shell:
        assert await shell.status(f"{METADATA}/instance/name") == 22

        async def read(key):
            return await shell.output(f"{METADATA}/{key} || {METADATA}/{key}")

        endpoints = await read("instance/attributes/worker-network-endpoints")
        assert endpoints == first.network_endpoints[0].ip_address
        assert "MEGASCALE" not in await read("instance/attributes/tpu-env")
        assert await read("project/attributes/enable-oslogin") == "TRUE"
        assert json.loads(await read("instance/service-accounts/default/token"))["expires_in"] == 30
        with pytest.raises(asyncssh.ChannelOpenError):
            for _ in range(5):
                await shell.connection.create_process("sleep 60")
    keys = user.host_keys(first)
    user.emulator.reboot("pair-0")
    assert user.host_keys(first) != keys

    async with user.ssh(first) as shell:
        await shell.service("trap", TRAP)
        user.emulator.preempt("pair-0")
        await closed(shell)
    assert not (user.emulator.bucket / "told").exists()
    finish(user.tpu.delete_node(name=first.name))
    assert state_of(user, "pair").state == Queued.ACTIVE
    user.begin_create("pair-0")  # Google's client cannot parse its unfamiliar result
    until(lambda: node(user, "pair-0").state == State.READY, "its namesake")
    assert list(node(user, "pair-0").network_endpoints) == list(first.network_endpoints)


def test_while_a_request_is_provisioned(user):
    user.emulator.fault("slow-create", 60)
    enqueue_pair(user, "slow", **{"startup-script": "touch $BUCKET_MOUNT/began; sleep 60"})
    reaches(user, "slow", Queued.PROVISIONING)
    assert [each.ip_address for each in node(user, "slow-0").network_endpoints] == [""]
    user.emulator.fault("slow-create", 0)
    until((user.emulator.bucket / "began").exists, "the startup script")
    assert user.http("GET", path(user, "slow-0", "nodes")).json()["state"] == "CREATING"
    deletion = delete(user, "slow", force=True)
    assert "google.cloud.common" in deletion.operation.metadata.type_url
    with pytest.raises(exceptions.BadRequest, match="not supported for queued resources"):
        user.tpu.list_queued_resources(parent=user.location("-"))


async def test_in_other_services(user):
    skus = user.http("GET", "../v1/services/E000-3F24-B8AA/skus").text
    assert "Cloud Tpu-v4 Pod Accelerator USA (Preemptible)" in skus
    upload = "../upload/storage/v1/b/emulated-bucket/o?uploadType=media&name=often"
    assert 429 in [user.http("POST", upload, data=b"x").status_code for _ in range(5)]

    compute = Compute(user)
    virtio = [{"nic_type": "VIRTIO_NET"}]
    compute.insert("large", "a3-ultragpu-8g", "us-central1-b", network_interfaces=virtio)
    metadata = compute.properties()["metadata"]
    metadata["items"].append({"key": "enable-oslogin", "value": "FALSE"})
    compute.prepare("slice", metadata=metadata)
    compute.finish(compute.insert_group("slice"))
    until(lambda: compute.group("slice").status.is_stable, "the group to fill")
    first = min(member.name for member in compute.members("slice"))
    async with compute.ssh(first) as shell:
        number = f"{METADATA}/instance/attributes/agent-worker-number"
        assert await shell.output(f"{number} || {number}") == "0"


async def test_a_preemption_without_notice_gives_none(tmp_path):
    with running_emulator(tmp_path, answers=["no-notice"]) as emulator:
        user = User(emulator)
        async with user.ssh(user.create("box")) as shell:
            await shell.service("trap", TRAP)
            emulator.preempt("box")
            await closed(shell)
        assert not (emulator.bucket / "told").exists()


def test_a_misspelt_switch_starts_nothing(tmp_path):
    with pytest.raises(EmulatorError, match="Did you mean no-notice"):
        Emulator.start(tmp_path, answers=["no-notices"])
