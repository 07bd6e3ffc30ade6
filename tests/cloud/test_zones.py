"""Zones that refuse a type or fail to provision it, and nodes that Google gives up."""

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, SLICE
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import CloudError, NoCapacity, RunSpec, SliceSpec
from tpudeck.cloud import failures
from tpudeck.errors import AuthError, CloudUnavailable, ZoneRefused
from tpudeck.model.runs import Recovery, RunStatus
from tpudeck.model.slices import UNREPAIRED, ZONES_KEY
from tpudeck.recovery import decide
from tpudeck.run_state import changes
from tpudeck.run_state.changes import End
from tpudeck_emulator import answers

FIRST, SECOND = "us-east5-a", "us-east5-b"
IN_TWO_ZONES = replace(SLICE, blueprint={"metadata": {ZONES_KEY: f"{SECOND},{FIRST}"}})
RECOVERING = replace(RECORD, slice=IN_TWO_ZONES, recovery=Recovery("1", "ours"))


@pytest.fixture(params=["", "refusal-at-once"], ids=["in-the-operation", "as-a-403"])
def either_way(request, monkeypatch):
    monkeypatch.setenv(answers.VARIABLE, request.param)


async def listed(fleet):
    return [(view.name, view.slice.ref.zone) for view in (await fleet.snapshot()).slices]


async def until_attempt(fleet, attempt):
    async def running():
        view = await fleet.status("box", prices=False)
        assert not view.run.ended, view.run.reason
        return (view.run.attempt, view.run.state) == (attempt, "running") and view

    return await eventually(running, f"attempt {attempt}", 90)


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (7, "User does not have permission to submit requests into this queue for", ZoneRefused),
        (7, "User does not have permission to submit requests for accelerator type", ZoneRefused),
        (3, 'Queueing is not supported for accelerator type "v6e-8" in location', ZoneRefused),
        (7, "Location us-east1-d is not found or access is unauthorized.", ZoneRefused),
        (8, "Resources were exhausted", NoCapacity),
        (13, "an internal error has occurred", NoCapacity),
        (7, "Permission 'iam.serviceAccounts.actAs' denied", CloudError),
    ],
)
def test_a_zones_refusal_is_told_from_lack_of_room_and_of_roles(code, message, kind):
    assert type(failures.operation_error(code, message, creating=True)) is kind


async def test_up_goes_on_past_a_zone_that_does_not_admit_the_project(either_way, lab, fleet):
    lab.emulator.fault("not-admitted", 300, zone=FIRST)
    with pytest.raises(ZoneRefused, match="another --zone") as refused:
        await fleet.up(SliceSpec("box", "v6e-4", (FIRST,)))
    assert "account's roles" not in str(refused.value)
    await fleet.up(SliceSpec("box", "v6e-4", (FIRST, SECOND)))
    await fleet.up(SliceSpec("line", "v6e-4", (FIRST, SECOND), queued=True))
    assert await listed(fleet) == [("box", SECOND), ("line", SECOND)]

    lab.emulator.fault("stockout", 300, zone=SECOND)
    with pytest.raises(NoCapacity, match=f"capacity in {SECOND}. {FIRST} refused"):
        await fleet.up(SliceSpec("more", "v6e-4", (SECOND, FIRST)))


@pytest.mark.parametrize("fault", ["no-queue", "failed-provisioning"])
async def test_a_waiting_up_clears_its_request_away_and_tries_the_next_zone(fault, lab, fleet):
    lab.emulator.fault(fault, 300, zone=FIRST)
    spec = SliceSpec("pair", "v6e-4", (FIRST,), slices=2)
    with pytest.raises((NoCapacity, ZoneRefused)) as failed:
        await fleet.up(spec)
    assert "--max-wait" not in str(failed.value)
    assert await listed(fleet) == []
    await fleet.up(replace(spec, zones=(FIRST, SECOND)))
    assert await listed(fleet) == [("pair", SECOND)]


async def test_a_request_that_fails_for_quota_says_so_and_is_cleared_away(lab, fleet):
    lab.emulator.deny("compute.regions.get")  # so that only the request itself can tell
    lab.emulator.set_address_quota(1)
    with pytest.raises(CloudError, match="IN_USE_ADDRESSES"):
        await fleet.up(SliceSpec("pair", "v6e-4", (FIRST,), slices=2))
    assert await listed(fleet) == []


async def test_a_recovery_comes_back_from_a_zone_that_refuses_it(lab, fleet):
    await fleet.up(SliceSpec("box", "v6e-4", (FIRST, SECOND), slices=2))
    await fleet.run("box", RunSpec(STEPPER))
    lab.emulator.fault("failed-provisioning", 300, zone=FIRST)
    lab.emulator.fault("not-admitted", 300, zone=SECOND)
    lab.emulator.preempt("box-0", notice=False)

    async def tried_there():
        return any(SECOND in call["path"] for call in lab.requests("POST", "queuedResources"))

    await eventually(tried_there, "a request in the second zone", 90)
    lab.emulator.fault("failed-provisioning", 0)
    assert (await until_attempt(fleet, 2)).slice.ref.zone == FIRST


@pytest.mark.parametrize(
    ("error", "moves"),
    [
        (ZoneRefused("not here"), True),
        (CloudError("The subnetwork was not found"), True),
        (AuthError("A policy forbids the location"), True),
        (CloudUnavailable("no answer"), False),
    ],
)
def test_a_recovery_leaves_a_zone_for_any_definite_refusal(error, moves):
    step = decide.next_step(changes.backing_off(RECOVERING, error, 0), decide.Absent(), 1000)
    assert step == (decide.Move(FIRST) if moves else decide.Create())


def test_a_request_that_was_listed_before_it_was_refused_was_not_deleted_by_a_person():
    seen = replace(RECOVERING, recovery=replace(RECOVERING.recovery, enqueued=True))
    refusal = ZoneRefused("not here")
    assert decide.next_step(seen, decide.Absent(refusal), 0) == decide.BackOff(refusal)
    after = changes.backing_off(seen, refusal, 0)
    assert decide.next_step(after, decide.Absent(), 0) == decide.Move(FIRST)


@pytest.mark.parametrize("recover", [True, False])
def test_a_queued_run_whose_request_fails_before_it_starts_tries_the_next_zone(recover):
    failing = replace(IN_TWO_ZONES, state="preempted", queued_resource="asked")
    waiting = replace(RECORD, slice=failing, recover=recover, status=RunStatus("waiting"))
    assert isinstance(decide.next_step(waiting, decide.Present(failing), 0), decide.Delete)
    condemned = changes.recovering_from(waiting, failing, 0)
    assert decide.next_step(condemned, decide.Absent(), 1000) == decide.Move(FIRST)


async def test_a_terminated_node_and_one_beyond_repair_are_both_recovered(lab, fleet):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    await fleet.run("box", RunSpec(STEPPER))
    for attempt, state in ((2, "TERMINATED"), (3, "UNKNOWN")):
        lab.emulator.lose("box", state)
        await until_attempt(fleet, attempt)
    assert len(lab.requests("DELETE")) == 2


def test_a_failed_repair_spares_a_live_trainer_and_ends_a_run_without_recovery():
    broken = replace(SLICE, state="failed", health=UNREPAIRED)
    assert isinstance(decide.next_step(RECORD, decide.Present(broken, busy=True), 0), decide.Wait)
    assert decide.next_step(replace(RECORD, recover=False), decide.Present(broken), 0) == End(
        "failed", "Google could not repair the slice, and recovery is off"
    )
