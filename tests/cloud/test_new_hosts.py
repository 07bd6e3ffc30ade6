"""A run that gets other hosts: for a chip that keeps failing, or because Google swapped them."""

import pytest
from msgspec.structs import replace

from tests.agent.test_retries import play, steps
from tests.library.values import RECORD, SLICE
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import RunSpec, SliceSpec
from tpudeck.model.runs import RunStatus
from tpudeck.recovery import decide
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.protocol.wire import Failure, Past

ECC = "RuntimeError: INTERNAL: Core halted unexpectedly: uncorrectable ECC error"
FAULT = f'echo "{ECC}"; exit 1'


async def ended(fleet, command, **options):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    await fleet.run("box", RunSpec(f'echo "step 1 | loss 2"; sleep 1; {command}', **options))
    return await fleet.wait("box")


async def test_a_chip_that_keeps_failing_gets_new_hosts_and_no_teardown(lab, fleet):
    run = await ended(fleet, f'[ "$TPUDECK_ATTEMPT" = 3 ] || {{ {FAULT}; }}', teardown=True)
    assert (run.state, run.attempt, len(lab.requests("POST"))) == ("succeeded", 3, 2)


async def test_new_hosts_that_fail_alike_end_the_run(lab, fleet):
    run = await ended(fleet, FAULT)
    assert (run.state, run.attempt, len(lab.requests("POST"))) == ("failed", 4, 2)
    assert "on new hosts too" in run.reason


@pytest.mark.parametrize(
    ("policy", "reached", "blames_the_program"),
    [
        ({}, 5, False),
        ({"replaceable": True}, 5, False),
        ({"replaceable": True, "replacement": True, "past": Past(step=5)}, 5, True),
        ({"replaceable": True, "replacement": True, "past": Past(step=5)}, 9, False),
    ],
)
def test_with_no_keeper_the_second_chip_fault_is_the_last(policy, reached, blames_the_program):
    order, jobs = play(lambda _: ([*steps([reached]), ECC], 1), join_timeout=30, **policy)
    assert (order.phase, jobs) == ("failed", 2)
    assert ("on new hosts too" in order.reason) == blames_the_program


@pytest.mark.parametrize(
    ("changes", "serial", "replaces"),
    [({}, 5, True), ({}, 6, False), ({"recover": False}, 5, False), ({"stopped": True}, 5, False)],
)
def test_a_keeper_replaces_only_hosts_that_are_waiting_for_it(changes, serial, replaces):
    failure = Failure(Verdict("hardware", 0, "A chip failed", (), "recreate", ""), 2, 5)
    status = RunStatus("restarting", 2, serial=serial, failure=failure)
    step = decide.next_step(replace(RECORD, status=status, **changes), decide.Present(SLICE), 0)
    assert isinstance(step, decide.Delete if replaces else decide.SendRun)


@pytest.mark.parametrize("swapped", ["pair-0", "pair-1"])
async def test_a_restart_after_a_swap_uses_the_new_addresses(lab, fleet, swapped):
    say = 'echo "$TPUDECK_COORDINATOR" > "$BUCKET_MOUNT/$TPUDECK_WORKER"'
    first = await fleet.up(SliceSpec("pair", "v4-8", (ZONE,), "on-demand", slices=2))
    await fleet.run("pair", RunSpec(f"{say}; {STEPPER}"))
    lab.emulator.replace(swapped)
    assert (await fleet.wait("pair")).state == "failed"

    run = await fleet.restart("pair")
    view = await fleet.status("pair", prices=False)
    assert view.slice.incarnation == first.slice.incarnation
    assert view.slice.peers != first.slice.peers and run.attempt > 1

    async def both_agree():
        said = {(lab.bucket / worker).read_text() for worker in "01"}
        return said == {f"{view.slice.peers[0]}:8482\n"}

    await eventually(both_agree, "the new coordinator")
    assert (await fleet.status("pair", prices=False)).run.state == "running"
    assert (await fleet.kill("pair")).state == "stopped"
