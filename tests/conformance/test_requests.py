"""Requests to the TPU API that are made twice, made by others, or refused."""

import pytest

from tests.emulator.user import User
from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import Fleet, SliceSpec
from tpudeck.cloud.tpu import queue
from tpudeck.cloud.tpu.api import TpuApi
from tpudeck.errors import CloudUnavailable, TooSoon
from tpudeck.model.slices import SliceRef
from tpudeck_emulator import answers

NODE = {"acceleratorType": "v4-8", "runtimeVersion": "tpu-ubuntu2204-base"}
ANY_THERE = {"reservationName": "projects/lab/locations/there/reservations/-"}


@pytest.mark.parametrize(
    ("tier", "scheduling", "pricing", "again"),
    [
        ({"bestEffort": {}}, {}, "spot", {"spot": {}}),
        ({}, {"preemptible": True}, "spot", {"spot": {}}),
        ({"guaranteed": {"reserved": True}}, {}, "reserved", ANY_THERE),
        ({"provisioningModel": "RESERVATION_BOUND"}, {}, "reserved", ANY_THERE),
        (
            {"reservationName": "projects/lab/locations/here/reservations/-"},
            {},
            "reserved",
            ANY_THERE,
        ),
    ],
)
def test_a_request_of_gcloud_alphas_does_not_come_back_on_demand(tier, scheduling, pricing, again):
    spec = {"nodeId": "box", "node": NODE | {"schedulingConfig": scheduling}}
    request = {"name": "projects/lab/locations/here/queuedResources/r", "tpu": {"nodeSpec": [spec]}}
    (slice,) = queue.join("lab", [], [request | tier], 0)
    assert slice.pricing == pricing
    assert (
        queue.to_request(SliceRef("lab", "there", "box"), slice.blueprint, "").items()
        >= again.items()
    )


async def test_a_request_whose_answer_was_lost_is_not_made_twice(lab, fleet):
    cloud, ref = TpuApi(), SliceRef(fleet.settings.project, ZONE, "box")
    blueprint = await cloud.make_blueprint(ref, SliceSpec("box", "v4-8", (ZONE,), queued=True))
    lab.emulator.fault("slow-create", 300)
    lab.emulator.fault("lost-reply", 300)
    with pytest.raises(CloudUnavailable):
        await cloud.create(ref, blueprint, "ours")
    lab.emulator.fault("lost-reply", 0)
    await cloud.create(ref, blueprint, "ours")
    user = User(lab.emulator)
    assert (
        len(user.http("GET", f"{user.location(ZONE)}/queuedResources").json()["queuedResources"])
        == 1
    )

    async def is_provisioning():
        return (await cloud.get(ref)).state == "creating"

    await eventually(is_provisioning, "its turn")
    with pytest.raises(TooSoon):
        await cloud.delete(await cloud.get(ref))


async def test_a_recreated_slice_keeps_its_boot_disks_key(lab, fleet):
    disk = {
        "customerEncryptionKey": {"kmsKeyName": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}
    }
    user, node = User(lab.emulator), NODE | {"bootDiskConfig": disk}
    place = user.location(ZONE)
    user.http("POST", f"{place}/nodes?nodeId=plain", json=node).raise_for_status()
    request = {"tpu": {"nodeSpec": [{"parent": place, "nodeId": "queued", "node": node}]}}
    user.http("POST", f"{place}/queuedResources", json=request).raise_for_status()

    async def both_are_ready():
        return [view.slice.state for view in (await fleet.snapshot()).slices] == ["ready"] * 2

    await eventually(both_are_ready, "their slices")
    await fleet.recreate("plain")
    await fleet.recreate("queued")
    await eventually(both_are_ready, "the new slices")
    nodes = [user.http("GET", f"{place}/nodes/{name}").json() for name in ("plain", "queued")]
    assert [(each["bootDiskConfig"], "labels" in each) for each in nodes] == [(disk, True)] * 2


@pytest.fixture
def forbidden_wildcard(monkeypatch):
    monkeypatch.setenv(answers.VARIABLE, "queue-wildcard-forbidden")


async def test_requests_are_listed_by_zone_where_all_at_once_is_forbidden(forbidden_wildcard, lab):
    user = User(lab.emulator)
    assert user.http("GET", f"{user.location('-')}/queuedResources").status_code == 403
    lab.emulator.fault("stockout", 300)
    user.enqueue("box")
    async with Fleet() as fleet:
        assert [view.slice.state for view in (await fleet.snapshot()).slices] == ["queued"]
