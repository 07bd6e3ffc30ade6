"""`down` while Google is provisioning a request, which it cannot delete until it has finished."""

import asyncio

import pytest

from tests.emulator.user import User
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually, until
from tpudeck import Conflict, RunSpec, SliceSpec, TooSoon

BUCKET = "gs://emulated-bucket"


def is_empty(lab):
    user = User(lab.emulator)
    listed = (f"{user.location(ZONE)}/{kind}" for kind in ("nodes", "queuedResources"))
    return all(user.http("GET", path).json() == {} for path in listed)


async def provisioning(lab, fleet, command=None, **options):
    async def creating():
        return (await fleet.status("box", prices=False)).slice.state == "creating"

    lab.emulator.fault("stockout", 300)
    lab.emulator.fault("slow-create", 300)
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), queued=True, **options))
    if command:
        await fleet.run("box", RunSpec(command, bucket=options.get("bucket")))
    lab.emulator.fault("stockout", 0)
    await eventually(creating, "its provisioning")


async def waiting_down(fleet):
    """Return a `down` that Google has refused, and what it has said."""
    said = []
    task = asyncio.create_task(fleet.down("box", said.append))

    async def waits():
        return task.result() if task.done() else any("Waiting" in line for line in said)

    await eventually(waits, "the refusal")
    return task, said[-1]


async def test_down_waits_and_then_deletes(lab, fleet):
    await provisioning(lab, fleet, STEPPER)
    with pytest.raises(TooSoon, match="PROVISIONING"):
        await fleet.scale("box", "v4-16")
    task, said = await waiting_down(fleet)
    assert "billed until the machine wakes" in said
    with pytest.raises(Conflict, match="is to be deleted"):
        await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    lab.emulator.fault("slow-create", 0)
    await asyncio.wait_for(task, 60)
    assert is_empty(lab) and (await fleet.wait("box")).state == "stopped"
    assert (await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))).slice.state == "ready"


async def test_the_keeper_finishes_a_down_that_was_interrupted(lab, fleet):
    await provisioning(lab, fleet)
    task, _ = await waiting_down(fleet)
    task.cancel()
    await asyncio.wait([task])
    lab.emulator.fault("slow-create", 0)
    until(lambda: is_empty(lab), "the keeper's deletion", 60)


async def test_with_the_laptop_closed_the_hosts_delete_it_and_do_not_train(lab, fleet):
    await provisioning(lab, fleet, 'touch "$BUCKET_MOUNT/trained"', bucket=BUCKET, slices=2)
    task, said = await waiting_down(fleet)
    assert "its hosts delete it" in said
    task.cancel()
    await asyncio.wait([task])
    lab.stop_keeper()
    lab.emulator.fault("slow-create", 0)
    until(lambda: is_empty(lab), "the hosts' deletion", 60)
    assert not (lab.bucket / "trained").exists()


async def test_down_waits_for_a_vm_that_compute_engine_is_still_starting(lab, fleet):
    async def creating():
        return [view.slice.state for view in (await fleet.snapshot()).slices] == ["creating"]

    lab.emulator.fault("slow-create", 300)
    making = asyncio.create_task(fleet.up(SliceSpec("box", "a100", ("us-central1-c",))))
    await eventually(creating, "the VM")
    making.cancel()
    await asyncio.wait([making])
    task, _ = await waiting_down(fleet)
    lab.emulator.fault("slow-create", 0)
    await asyncio.wait_for(task, 60)
    assert lab.emulator.compute_resources() == []
