"""Google promises to keep the record of an operation for only an hour."""

import pytest

from tests.compute.conftest import GPU_ZONE, TPU_ZONE
from tests.support.lab import STEPPER
from tests.support.waiting import eventually
from tpudeck import Fleet, SliceSpec


async def as_seen_later(lab, name):
    """By a process that has seen nothing of it before, once the operations have gone."""

    async def is_off():
        async with Fleet() as fleet:
            slice = (await fleet.status(name, prices=False)).slice
        return slice.state != "ready" and not slice.health

    await eventually(is_off, f"{name} to go off")
    lab.emulator.expire_operations()
    async with Fleet() as fleet:
        return (await fleet.status(name, prices=False)).slice


async def test_the_audit_log_still_tells_a_preemption_from_a_stop(lab, fleet):
    for name in ("box", "box-2"):
        await fleet.up(SliceSpec(name, "l4", (GPU_ZONE,)))
    await fleet.stop("box")
    lab.emulator.preempt("box-2", notice=False)
    taken, stopped = await as_seen_later(lab, "box-2"), await as_seen_later(lab, "box")
    assert (taken.state, taken.revivable) == ("preempted", True)
    assert (stopped.state, stopped.note) == ("stopped", "")

    lab.emulator.deny("logging.logEntries.list")
    unexplained = await as_seen_later(lab, "box-2")
    assert unexplained.state == "stopped" and "roles/logging.viewer" in unexplained.note


async def test_a_group_stays_preempted(lab, fleet):
    await fleet.up(SliceSpec("box", "tpu7x-16", (TPU_ZONE,)))
    lab.emulator.preempt("box", notice=False)
    lab.emulator.backdate("box", 7200)
    assert (await as_seen_later(lab, "box")).state == "preempted"


@pytest.mark.usefixtures("keeper")
async def test_a_keeper_without_the_audit_log_outlasts_a_long_stock_out(box):
    emulator = box.lab.emulator
    emulator.deny("logging.logEntries.list")
    await box.fleet.up(SliceSpec("box", "l4", (GPU_ZONE,)))
    await box.launch(STEPPER, keeper=True)
    emulator.fault("stockout", 300)
    emulator.preempt("box")
    await box.when(lambda run: "enough resources" in run.reason, "a start that finds no room")
    emulator.expire_operations()
    emulator.fault("stockout", 0)
    await box.when(lambda run: run.attempt == 2 and run.state == "running", "attempt 2")
