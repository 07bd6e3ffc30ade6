"""A GPU VM through its life, and the VMs that are not tpudeck's to touch."""

import asyncio
import subprocess
import sys

import pytest

from tests.compute.conftest import GPU_ZONE, PROJECT, plain_vm
from tests.support.lab import STEPPER
from tests.support.waiting import eventually
from tpudeck import Conflict, InvalidInput, NoCapacity, NotFound, SliceSpec
from tpudeck.cloud.compute.api import ComputeEngine
from tpudeck.cloud.session import Session
from tpudeck.model.slices import SliceRef

ON_THE_GPU = (
    'exec 9< "$(dirname "${TPUDECK_DEVICES%%:*}")/nvidia0"; '
    'echo boot >> boots; echo "boots $(wc -l < boots)"; '
)


async def test_a_preempted_vm_is_started_with_its_disk_and_a_stopped_one_is_left(box, keeper):
    fleet, emulator = box.fleet, box.lab.emulator
    first = (await fleet.up(SliceSpec("box", "a100:2", (GPU_ZONE,)))).slice
    await box.launch(ON_THE_GPU + STEPPER, keeper=True)

    async def gauged():
        return (await fleet.status("box")).workers[0].chips

    chips = await eventually(gauged, "the GPUs' figures")
    assert [chip.hbm_total for chip in chips] == [40 * 2**30] * 2 and chips[0].hbm_used
    assert (await fleet.cost("box")).usd_per_hour > 0

    emulator.fault("stockout", 300)
    emulator.preempt("box")
    await box.when(lambda run: "enough resources" in run.reason, "a start that finds no room")
    emulator.fault("stockout", 0)
    view = await box.when(lambda run: run.attempt == 2 and run.state == "running", "attempt 2")
    assert (view.slice.incarnation, view.run.recoveries) == (first.incarnation, 1)
    assert view.slice.endpoints[0].external != first.endpoints[0].external

    async def kept_its_disk():
        return "boots 2" in await box.texts()

    await eventually(kept_its_disk, "the second attempt's output")

    await fleet.stop("box")
    starts = len(box.lab.requests("POST", "instances/box/start"))
    looks = len(box.lab.requests("GET", "instances/box"))
    await eventually(lambda: len(box.lab.requests("GET", "instances/box")) > looks + 3, "looks")
    assert (await fleet.status("box", prices=False)).slice.state == "stopped"
    assert len(box.lab.requests("POST", "instances/box/start")) == starts
    with pytest.raises(Conflict, match="tpudeck start box"):
        await fleet.up(SliceSpec("box", "a100:2", (GPU_ZONE,)))
    await fleet.down("box")
    assert emulator.compute_resources() == []


async def test_a_vm_whose_run_has_ended_keeps_its_disk_and_then_deletes_itself(box, keeper):
    fleet, emulator = box.fleet, box.lab.emulator
    await fleet.up(SliceSpec("box", "t4", (GPU_ZONE,)))
    await box.launch(STEPPER, keeper=True, recover=False)
    emulator.preempt("box")
    assert (await fleet.wait("box")).state == "failed"

    async def is_off():
        slice = (await fleet.status("box", prices=False)).slice
        return slice.revivable and not slice.health

    await eventually(is_off, "the VM to power off")
    await fleet.start("box")

    async def is_idle():
        worker = (await fleet.status("box", prices=False)).workers[0]
        return worker.reachable and not worker.pid

    await eventually(is_idle, "the ended run to be called off")
    await box.launch("true", keeper=True, teardown=True)
    await eventually(lambda: not emulator.compute_resources(), "the teardown")
    assert [sent["caller"] != "user" for sent in box.lab.requests("DELETE", "instances")] == [True]


async def test_only_vms_with_accelerators_that_are_not_gkes_are_slices(lab, fleet, compute):
    l4 = {"machineType": f"zones/{GPU_ZONE}/machineTypes/g2-standard-4"}
    l4["scheduling"] = {"onHostMaintenance": "TERMINATE"}
    for name, more in {
        "web": {},
        "node": {**l4, "labels": {"goog-k8s-cluster-name": "lab"}},
        "theirs": l4,
    }.items():
        compute.instances().insert(
            project=PROJECT, zone=GPU_ZONE, body=plain_vm(name) | more
        ).execute()

    async def listed():
        return [view for view in (await fleet.snapshot()).slices if view.billing]

    (theirs,) = await eventually(listed, "the L4")
    assert (theirs.name, theirs.slice.accelerator) == ("theirs", "g2-standard-4")
    for name, what in ("web", "without accelerators"), ("node", "GKE"):
        assert (
            await ComputeEngine(Session()).get(SliceRef(PROJECT, GPU_ZONE, name, "compute")) is None
        )
        with pytest.raises(Conflict, match=what):
            await fleet.up(SliceSpec(name, "l4", (GPU_ZONE,)))
        with pytest.raises(NotFound):
            await fleet.down(name)
    with pytest.raises(Conflict, match="cannot make the same again"):
        await fleet.recreate("theirs")
    assert (await fleet.hosts.execute("theirs", "echo in"))[0].output == "in\n"

    lab.emulator.fault("unreachable-zone", 60, zone=GPU_ZONE)
    (stale,) = (await fleet.snapshot()).slices
    assert stale.stale_since and not lab.requests("DELETE", "instances")


async def test_a_disk_with_the_vms_name_is_not_taken_for_its_boot_disk(lab, fleet, compute):
    compute.disks().insert(project=PROJECT, zone=GPU_ZONE, body={"name": "box"}).execute()
    await fleet.up(SliceSpec("box", "t4", (GPU_ZONE,)))
    await fleet.down("box")
    assert lab.emulator.compute_resources() == [f"zones/{GPU_ZONE}/disks/box"]


async def test_zones_flex_start_lost_replies_and_the_project_checks(lab, fleet):
    emulator, zones = lab.emulator, (GPU_ZONE, "us-central1-b")
    with pytest.raises(InvalidInput, match="does not offer a4-highgpu-8g"):
        await fleet.up(SliceSpec("box", "b200", (GPU_ZONE,)))
    with pytest.raises(InvalidInput, match=f"Did you mean {GPU_ZONE}"):
        await fleet.up(SliceSpec("box", "l4", ("us-centrl1-a",)))
    with pytest.raises(InvalidInput, match="add --provider compute"):
        await fleet.up(SliceSpec("box", "v6e-8", ("us-east5-b",), disk_gb=500))
    found = await fleet.project.availability("h100:8", GPU_ZONE)
    assert found.offered and found.on_demand_usd_per_hour > found.spot_usd_per_hour
    assert not (await fleet.project.availability("tpu7x-16", GPU_ZONE)).offered
    emulator.deny("compute.zoneOperations.list")
    checks = {c.name: c for c in await fleet.project.preflight(None, "l4", GPU_ZONE)}
    assert checks["permissions"].detail == "You lack compute.zoneOperations.list."
    emulator.deny("compute.instanceTemplates.create")
    for wanted, ok in ("l4", True), ("tpu7x-16", False):
        checks = {c.name: c for c in await fleet.project.preflight(None, wanted, GPU_ZONE)}
        assert checks["permissions"].ok is ok
    assert "compute.instanceAdmin.v1" in checks["permissions"].fix

    emulator.fault("stockout", 300)
    with pytest.raises(NoCapacity, match="--flex-start"):
        await fleet.up(SliceSpec("box", "l4", zones))
    waiting = await fleet.up(SliceSpec("flex", "h100", zones[:1], "flex-start", queued=True))
    assert (waiting.slice.state, waiting.slice.pricing) == ("queued", "flex-start")
    await fleet.down("flex")

    emulator.fault("stockout", 0)
    emulator.fault("stockout", 300, zone=GPU_ZONE)
    emulator.fail_compute("instances.insert", status=503)
    made = (await fleet.up(SliceSpec("box", "l4", zones, disk_gb=300))).slice
    assert made.ref.zone == zones[1]
    await fleet.scale("box", "a100")
    (disk,) = (await fleet.describe("box"))["instance"]["disks"]
    assert disk["diskSizeGb"] == "300"
    assert (await fleet.status("box")).slice.accelerator == "a2-highgpu-1g"

    listed = await asyncio.to_thread(lab.json, "list")
    assert [(each["name"], each["provider"]) for each in listed] == [("box", "compute")]


def test_a_listing_does_not_load_googles_client(lab):
    program = (
        "import asyncio, sys, tpudeck\n"
        "async def main():\n"
        "    async with tpudeck.Fleet() as fleet: await fleet.snapshot()\n"
        "asyncio.run(main()); sys.exit('google.cloud.compute_v1' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
    assert len(lab.requests("GET", "compute/v1/")) == 3
