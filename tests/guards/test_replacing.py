"""A cap outlasts its slice, whether Google or a person puts another in its place."""

import asyncio
import json
import time

import pytest

from tests.guards.conftest import BUCKET
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import NoCapacity, RunSpec, SliceSpec


def charge(box, usd_per_chip_second):
    box.fleet.spend.terms_path.write_text(
        f'[[rate]]\ntypes = ["v4"]\nusd_per_chip_hour = {usd_per_chip_second * 3600}\n'
    )


async def guard_on(box):
    """The guard that some live host has."""

    def held():
        memories = box.lab.emulator.directory.glob("hosts/*/home/*/.tpudeck/agent.json")
        return next(filter(None, (json.loads(path.read_text())["run"] for path in memories)), None)

    return (await eventually(held, "the hosts to have the run"))["guard"]


@pytest.mark.parametrize("bucket", [None, BUCKET])
async def test_a_scaled_slice_keeps_the_cap_at_its_own_price_with_no_launch(box, bucket):
    await box.up("v4-8", bucket=bucket)
    await box.launch(f'echo x >> "$BUCKET_MOUNT/starts"; {STEPPER}', budget=10, bucket=bucket)
    price = (await guard_on(box))["rates"][ZONE]
    await box.spend(6, workers=[0])
    await box.when(lambda run: run.spent >= 6, "the meter")

    await box.fleet.scale("box", "v4-16", (said := []).append)
    await box.fleet.keeper.stop()
    guard = await guard_on(box)
    assert (guard["budget"], guard["rates"][ZONE], int(guard["spent"])) == (10, 2 * price, 6)
    assert not any("Warning" in line for line in said)
    assert any("budget of $10.00 goes on" in line for line in said)
    await box.spend(4)
    await eventually(box.is_gone, "the new slice to delete itself", 120)
    assert box.lab.requests("DELETE")[-1]["caller"] != "user"
    assert (box.bucket / "starts").read_text() == "x\n"


async def test_a_restart_or_a_launch_after_a_kill_and_a_recreation_has_what_was_left(box):
    await box.up("v4-8")
    await box.launch(STEPPER, budget=10)
    await box.spend(6, workers=[0])
    await box.when(lambda run: run.spent >= 6, "the meter")
    await box.fleet.kill("box")
    await box.fleet.recreate("box")
    restarted = await box.fleet.restart("box")
    launched = (await box.fleet.run("box", RunSpec(STEPPER), replace=True)).run
    for run in (restarted, launched):
        assert (run.state, run.budget, int(run.spent)) == ("running", 10, 6)


async def test_a_success_stays_one_on_the_queued_slice_that_the_keeper_gives_its_cap(box):
    await box.up("v4-8", queued=True)
    await eventually(lambda: is_ready(box), "the first slice")
    await box.launch("true", budget=10)
    await box.fleet.wait("box")
    box.lab.emulator.fault("stockout", 300)
    await box.fleet.recreate("box")
    box.lab.emulator.fault("stockout", 0)

    assert (await guard_on(box))["budget"] == 10
    assert (await box.fleet.wait("box")).state == "succeeded"
    assert "stopped" not in await box.events()


async def is_ready(box):
    return (await box.fleet.status("box", prices=False)).slice.state == "ready"


async def test_a_replacement_that_finds_no_room_leaves_its_cap_to_the_next_up(box):
    await box.up("v4-8")
    await box.launch(STEPPER, budget=10)
    box.lab.emulator.fault("stockout", 300)
    with pytest.raises(NoCapacity):
        await box.fleet.scale("box", "v4-16")
    box.lab.emulator.fault("stockout", 0)
    await box.up("v4-8")
    assert (await box.fleet.run("box", RunSpec(STEPPER))).run.budget == 10


async def test_scale_does_not_let_the_new_hosts_start_the_old_run_from_the_bucket(box):
    await box.up("v4-8", bucket=BUCKET)
    await box.launch(STEPPER, bucket=BUCKET)
    await box.fleet.scale("box", "v4-16")
    scaled = time.time()

    def looks():
        calls = (call for call in box.lab.emulator.traffic() if call["time"] > scaled)
        return [call for call in calls if "orders" in call["path"]]

    await eventually(lambda: len(looks()) >= 4, "both hosts to look again for orders")
    assert not list(box.lab.emulator.directory.glob("hosts/*/home/*/.tpudeck/agent.json"))
    assert (await box.fleet.run("box", RunSpec(STEPPER, bucket=BUCKET))).run.state == "running"


@pytest.mark.parametrize("may_read_logs", [True, False])
async def test_a_preemption_while_nobody_watches_costs_the_budget_what_can_be_known(
    box, may_read_logs
):
    charge(box, 0.25)  # $1 a second
    if not may_read_logs:
        box.lab.emulator.deny("logging.logEntries.list")
    await box.up("v4-8")
    await box.launch(STEPPER, budget=1000, recover=False)
    (record,) = await box.fleet._services.runs.all()
    await asyncio.sleep(4)
    box.lab.emulator.preempt("box", notice=False)
    await asyncio.sleep(6)

    woke = time.time()
    spent = float((await box.fleet.wait("box")).spent)
    if may_read_logs:
        assert spent == pytest.approx(box.lab.emulator.preempted_at("box") - record.created, abs=1)
    else:
        assert woke - record.created - 1 < spent < time.time() - record.created


async def test_a_repair_that_keeps_half_of_a_multislice_idle_ends_at_the_join_timeout(box):
    await box.up("v4-8", slices=2)
    await box.launch(STEPPER, join_timeout=3, keeper=True)
    box.lab.emulator.replace("box-1", seconds=600)
    await eventually(lambda: box.lab.requests("DELETE", "queuedResources"), "its deletion")
    await box.when(lambda run: (run.state, run.recoveries) == ("running", 1), "the recovery")


async def test_a_queued_group_with_no_run_is_withdrawn_at_its_longest_wait(box):
    box.lab.emulator.fault("stockout", 300)
    spec = SliceSpec("box", "tpu7x-16", ("us-central1-c",), queued=True, max_wait=8)
    assert (await box.fleet.up(spec)).slice.state == "queued"
    await eventually(box.is_gone, "the keeper to withdraw it")
    assert "--max-wait" in (await eventually(lambda: box.told("deleted"), "a word on it"))[0]
