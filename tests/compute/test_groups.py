"""A template, a workload policy and a managed group as one slice, of which nothing is left."""

import asyncio
import json

import pytest

from tests.compute.conftest import PROJECT, TPU_ZONE, plain_vm
from tests.support.lab import STEPPER
from tests.support.waiting import eventually, until
from tpudeck import CloudError, NoCapacity, QuotaExceeded, SliceSpec
from tpudeck.cloud.compute import groups
from tpudeck.cloud.compute.api import ComputeEngine
from tpudeck.cloud.compute.calls import Calls
from tpudeck.cloud.session import Session

SPEC = SliceSpec("box", "tpu7x-16", (TPU_ZONE,))
BUCKET = "gs://emulated-bucket"
REGION = "us-central1"


async def test_a_group_trains_recovers_and_tears_itself_down(box, keeper):
    fleet, emulator = box.fleet, box.lab.emulator
    first = (await fleet.up(SPEC)).slice
    assert (first.hosts, first.accelerator, first.remains) == (2, "tpu7x-16", "")
    members = (await fleet.describe("box"))["instances"]
    assert list(first.peers) == [vm["networkInterfaces"][0]["networkIP"] for vm in members]
    assert [vm["name"] for vm in members] == sorted(vm["name"] for vm in members)

    # The bucket comes after the template, and must still reach the next incarnation.
    until_told = STEPPER.replace("; sleep", '; [ -e "$BUCKET_MOUNT/go" ] && break; sleep')
    await box.launch(until_told, keeper=True, bucket=BUCKET, teardown=True)
    emulator.preempt(members[1]["name"])
    view = await box.when(lambda run: run.attempt == 2 and run.state == "running", "attempt 2")
    assert view.slice.incarnation != first.incarnation and view.run.recoveries == 1
    assert view.slice.metadata["tpudeck-bucket"].startswith(BUCKET)

    (box.bucket / "go").touch()
    await eventually(lambda: not emulator.compute_resources(), "the teardown, and the sweep")
    assert box.lab.requests("DELETE", "instanceGroupManagers")[-1]["caller"].startswith("box-")
    assert (await fleet.wait("box")).state == "succeeded"


async def test_a_creation_that_fails_at_any_step_leaves_nothing(lab, fleet):
    emulator = lab.emulator
    for kind in "instanceTemplates", "resourcePolicies", "instanceGroupManagers":
        for in_operation in False, True:
            emulator.fail_compute(f"{kind}.insert", in_operation=in_operation)
            with pytest.raises(CloudError):
                await fleet.up(SPEC)
            assert emulator.compute_resources() == [], (kind, in_operation)
    for fault, error in ("stockout", NoCapacity), ("quota", QuotaExceeded):
        emulator.fault(fault, 300)
        with pytest.raises(error):
            await fleet.up(SPEC)
        assert emulator.compute_resources() == [], fault
        emulator.fault(fault, 0)

    emulator.fault("slow-create", 300)
    for made in "instanceTemplates/", "instances/":
        creating = asyncio.create_task(fleet.up(SPEC))
        await eventually(lambda m=made: m in " ".join(emulator.compute_resources()), made)
        creating.cancel()
        await asyncio.wait([creating])
        assert creating.cancelled() and emulator.compute_resources() == [], made


async def test_what_a_killed_process_left_is_listed_and_removed(lab, fleet, monkeypatch):
    class Killed(BaseException):
        pass

    async def leave_remains():
        async def die_at_the_group(self, verb, path, by, send=Calls.send, **fields):
            if "instanceGroupManagers" in path:
                raise Killed
            return await send(self, verb, path, by, **fields)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Calls, "send", die_at_the_group)
            await fleet.up(SPEC)
        assert len(lab.emulator.compute_resources()) == 2

    await leave_remains()
    assert [view.slice.state for view in (await fleet.snapshot()).slices] == ["creating"]
    monkeypatch.setattr(groups, "_MAKING", 0)
    (left,) = (await fleet.snapshot()).slices
    assert left.slice.state == "failed" and "tpudeck down box" in left.slice.note
    await fleet.down("box")
    assert lab.emulator.compute_resources() == []

    await leave_remains()
    assert (await fleet.up(SPEC)).slice.state == "ready"


async def test_down_finishes_a_deletion_that_was_begun_and_left(lab, fleet):
    slice = (await fleet.up(SPEC)).slice
    await ComputeEngine(Session()).delete(slice)
    async with asyncio.timeout(30):
        await fleet.down("box")
    assert len(lab.requests("DELETE", "instanceGroupManagers")) == 1
    assert lab.emulator.compute_resources() == []


async def test_a_queued_group_waits_and_starts_its_run_by_itself(box):
    fleet, emulator = box.fleet, box.lab.emulator
    emulator.fault("stockout", 300)
    spec = SliceSpec(
        "box", "tpu7x", (TPU_ZONE,), "flex-start", queued=True, bucket=BUCKET, topology="2x2x2"
    )
    await fleet.up(spec)
    await box.launch('touch "$BUCKET_MOUNT/ran.$TPUDECK_WORKER"', bucket=BUCKET)
    assert (await fleet.status("box", prices=False)).slice.state == "queued"
    emulator.fault("stockout", 0)
    await eventually(lambda: len(list(box.bucket.glob("ran.[01]"))) == 2, "both workers")
    await fleet.down("box")
    assert emulator.compute_resources() == []


async def test_anothers_group_is_one_slice_whose_parts_stay_and_gkes_is_none(lab, fleet, compute):
    def made(request):
        name = request.execute()["name"]
        listed = compute.globalOperations().aggregatedList(project=PROJECT, filter=f"name = {name}")
        until(lambda: '"DONE"' in json.dumps(listed.execute()), "the operation")

    shape = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "2x2x2"}
    policy = {"name": "shape", "workloadPolicy": shape}
    made(compute.resourcePolicies().insert(project=PROJECT, region=REGION, body=policy))
    for name, labels in ("theirs", {}), ("pool", {"goog-gke-node": ""}):
        host = plain_vm(name) | {"machineType": "tpu7x-standard-4t", "labels": labels}
        host["scheduling"] = {"onHostMaintenance": "TERMINATE"}
        template = {"name": host.pop("name"), "properties": host}
        made(compute.instanceTemplates().insert(project=PROJECT, body=template))
        group = {
            "name": name,
            "instanceTemplate": f"projects/{PROJECT}/global/instanceTemplates/{name}",
            "targetSize": 2,
            "targetSizePolicy": {"mode": "BULK"},
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
            "resourcePolicies": {
                "workloadPolicy": f"projects/{PROJECT}/regions/{REGION}/resourcePolicies/shape"
            },
            "distributionPolicy": {
                "targetShape": "ANY_SINGLE_ZONE",
                "zones": [{"zone": f"zones/{TPU_ZONE}"}],
            },
            "updatePolicy": {"instanceRedistributionType": "NONE"},
        }
        made(
            compute.regionInstanceGroupManagers().insert(project=PROJECT, region=REGION, body=group)
        )

    async def ready():
        views = (await fleet.snapshot()).slices
        assert [view.name for view in views] == ["theirs"]
        return views[0].billing and views[0].slice

    theirs = await eventually(ready, "the group")
    assert (theirs.hosts, theirs.accelerator, theirs.ref.zone) == (2, "tpu7x-16", TPU_ZONE)
    assert "template, theirs," in theirs.remains and "policy, shape," in theirs.remains
    assert (await fleet.hosts.execute("theirs", "echo in"))[0].workers == (0, 1)

    member = theirs.blueprint["members"][0]
    made(compute.instances().delete(project=PROJECT, zone=TPU_ZONE, instance=member))
    assert (await fleet.status("theirs")).slice.dead
    await fleet.down("theirs")
    left = [each for each in lab.emulator.compute_resources() if "pool" not in each]
    assert sorted(left) == [
        "global/instanceTemplates/theirs",
        f"regions/{REGION}/resourcePolicies/shape",
    ]
