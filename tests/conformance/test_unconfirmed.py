"""The main stories, with the other answer to each fact about Google that is not known for sure.

The rest of the suite runs under the usual answers.
"""

import asyncio
from decimal import Decimal

import pytest

from tests.emulator.user import User
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import RunSpec, SliceSpec
from tpudeck_emulator import answers

# The two ways to go without a SIGTERM exclude each other, so each story leaves one out.
WITHOUT_NOTICE = set(answers.SWITCHES) - {"no-sigterm"}
WITHOUT_SIGTERM = set(answers.SWITCHES) - {"no-notice"}


@pytest.fixture(autouse=True)
def flipped(request, monkeypatch):
    monkeypatch.setenv(answers.VARIABLE, ",".join(request.param))


def under(switches):
    return pytest.mark.parametrize("flipped", [switches], indirect=True, ids=["flipped"])


async def running(fleet, attempt):
    async def view():
        await asyncio.sleep(0.4)  # each look asks the cloud and every host
        found = await fleet.status("box", prices=False)
        is_stepping = (found.run.attempt, found.run.state) == (
            attempt,
            "running",
        ) and found.run.step
        return is_stepping and found

    return await eventually(view, f"attempt {attempt} to step", 150)


async def goes_down_whole(lab, fleet):
    await fleet.down("box")
    user = User(lab.emulator)
    for collection in ("nodes", "queuedResources"):
        assert user.http("GET", f"{user.location(ZONE)}/{collection}").json() == {}


@under(WITHOUT_SIGTERM)
async def test_a_slice_is_priced_runs_recovers_at_its_old_addresses_and_goes(lab, fleet):
    made = await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    lab.emulator.fault("unreachable-zone", 300, zone="us-east5-b")
    assert made.usd_per_hour == Decimal("0.966") * 8
    assert [view.name for view in (await fleet.snapshot()).slices] == ["box"]
    lab.emulator.fault("unreachable-zone", 0)
    await fleet.run("box", RunSpec(STEPPER))
    before = await running(fleet, 1)
    lab.emulator.preempt("box")
    after = await running(fleet, 2)
    assert after.slice.incarnation != before.slice.incarnation
    assert after.slice.endpoints == before.slice.endpoints
    assert (await fleet.why("box")).kind == "preempted"

    lab.emulator.reboot("box", worker=1)
    await running(fleet, 3)
    await goes_down_whole(lab, fleet)


@under(WITHOUT_NOTICE)
async def test_a_queued_run_starts_from_its_bucket_recovers_and_goes(lab, fleet):
    lab.emulator.fault("stockout", 300)
    bucket = "gs://emulated-bucket"
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,), queued=True, bucket=bucket))
    await fleet.run("box", RunSpec(STEPPER, bucket=bucket))
    (waiting,) = (await fleet.snapshot()).slices
    assert (waiting.slice.state, waiting.slice.pricing) == ("queued", "spot")
    lab.emulator.fault("stockout", 0)
    await running(fleet, 1)
    lab.emulator.preempt("box")
    assert (await running(fleet, 2)).slice.pricing == "spot"
    await goes_down_whole(lab, fleet)


@under(WITHOUT_NOTICE)
async def test_a_request_is_listed_and_withdrawn_while_it_is_provisioned(lab, fleet):
    lab.emulator.fault("slow-create", 300)
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,), queued=True))

    async def creating():
        return (slice := (await fleet.status("box")).slice).state == "creating" and slice

    assert (await eventually(creating, "its node")).hosts == 2
    await goes_down_whole(lab, fleet)


@under(WITHOUT_NOTICE)
async def test_two_slices_recover_together_though_one_outlives_the_other(lab, fleet):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), slices=2))
    await fleet.run("box", RunSpec(f'[ "$MEGASCALE_NUM_SLICES" = 2 ] && {STEPPER}'))
    before = await running(fleet, 1)
    lab.emulator.preempt("box-1")
    assert (await running(fleet, 2)).slice.incarnation != before.slice.incarnation
    await goes_down_whole(lab, fleet)


@under(WITHOUT_SIGTERM)
@pytest.mark.parametrize("accelerator", ["a100", "tpu7x-16"])
async def test_a_slice_of_compute_engine_runs_recovers_and_goes(lab, fleet, accelerator):
    await fleet.up(SliceSpec("box", accelerator, ("us-central1-c",)))
    await fleet.run("box", RunSpec(STEPPER))
    await running(fleet, 1)
    lab.emulator.preempt("box")
    await running(fleet, 2)
    await fleet.down("box")
    assert lab.emulator.compute_resources() == []


@under(WITHOUT_NOTICE)
async def test_a_slice_with_a_bucket_is_ready_before_it_has_a_run(fleet):
    spec = SliceSpec("box", "v4-8", (ZONE,), bucket="gs://emulated-bucket")
    assert (await asyncio.wait_for(fleet.up(spec), 60)).slice.state == "ready"
