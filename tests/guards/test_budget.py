"""A budget stops the bill, with nothing running but the hosts."""

import dataclasses
import math

import pytest

from tests.guards.conftest import BUCKET
from tests.support.lab import STEPPER
from tests.support.waiting import eventually
from tpudeck import AuthError, Conflict, Fleet, InvalidInput, RunSpec
from tpudeck.agents import assignment
from tpudeck.limits import budget
from tpudeck.spend.prices import PriceBook
from tpudeck_agent.protocol.wire import Status
from tpudeck_tui.messages import confirmations

# Worker 1 takes its time over its half of the checkpoint.
SAVER = (
    "trap 'sleep $((3 * TPUDECK_WORKER));"
    ' touch "$BUCKET_MOUNT/saved.$TPUDECK_WORKER"; exit 0\' TERM;'
    f' touch "$BUCKET_MOUNT/armed.$TPUDECK_WORKER"; {STEPPER}'
)


async def test_a_capped_run_saves_and_its_slice_and_request_go_with_no_keeper(box, webhook):
    webhook.is_up = True
    await box.up(queued=True, bucket=BUCKET)
    await box.launch(SAVER, budget=10, bucket=BUCKET, notify=(webhook.url,))
    await eventually(lambda: len(list(box.bucket.glob("armed.*"))) == 2, "both trainers")
    await box.spend(9.99)

    deletion = await box.goes()
    assert "queuedResources" in deletion["path"]
    assert deletion["caller"] != "user"
    assert len(list(box.bucket.glob("saved.*"))) == 2
    run = await box.fleet.wait("box")
    assert (run.state, run.reason) == ("stopped", "its budget is spent")
    assert 10 <= run.spent < 11
    told = await box.told("budget")
    assert [text.split()[0] for text in told] == ["80%", "Deleting"]
    assert "80%" in webhook.received[0]["text"]
    assert (await box.texts(1))[-1] == "attempt 1 exited with status 0"


async def test_a_follower_keeps_the_deadline_when_the_leader_is_gone(box, monkeypatch):
    monkeypatch.setattr(assignment, "CAP_GRACE", 1.0)
    await box.up(bucket=BUCKET)
    await box.launch(STEPPER, budget=10, bucket=BUCKET)
    await box.fleet.hosts.execute("box", "sudo systemctl stop tpudeck-agent", [0])
    await box.spend(10, workers=[1])
    assert (await box.goes())["caller"].endswith("-1")


async def test_the_budget_carries_through_a_recovery_a_replacement_and_a_kill(box):
    fleet = box.fleet
    await box.up("v4-8")
    await box.launch(STEPPER, budget=10, teardown=True, keeper=True)
    await box.spend(6, workers=[0])
    await box.when(lambda run: run.spent >= 6, "the meter")
    box.lab.emulator.preempt("box")
    await box.when(lambda run: (run.state, run.attempt) == ("running", 2), "the recovery")

    with pytest.raises(InvalidInput, match=r"have spent \$6"):
        await fleet.run("box", RunSpec(STEPPER, budget=5), replace=True)
    run = (await fleet.run("box", RunSpec(STEPPER, teardown=True), replace=True)).run
    assert run.budget == 10
    assert 6 <= run.spent < 7
    await fleet.kill("box")
    assert len(box.lab.requests("DELETE")) == 1  # the recovery's
    view = await fleet.status("box", prices=False)
    for action, fate in (("recreate", "goes on"), ("scale", "goes on"), ("delete", "ends")):
        assert f"budget of $10.00 {fate}" in " ".join(confirmations.losses(view, action))

    await box.spend(4, workers=[0])
    await eventually(box.is_gone, "the slice to go")
    assert len(box.lab.requests("POST")) == 2


async def test_a_budget_that_could_not_be_kept_is_refused_and_the_live_run_stays(box, monkeypatch):
    await box.up("v4-8")
    await box.launch(STEPPER, budget=10)
    box.lab.emulator.fault("read-only-hosts", 300)
    with pytest.raises(AuthError, match=r"tpu.nodes.delete.*add-iam-policy-binding"):
        await box.fleet.run("box", RunSpec("true", teardown=True), replace=True)
    box.fleet.spend.terms_path.write_text("[broken")
    with pytest.raises(InvalidInput, match="without your own rates"):
        await box.fleet.run("box", RunSpec("true", budget=50), replace=True)
    box.fleet.spend.terms_path.unlink()
    monkeypatch.setattr(PriceBook, "rate", lambda *_: None)
    with pytest.raises(InvalidInput, match="is unknown"):
        await box.fleet.run("box", RunSpec("true", budget=50), replace=True)
    await box.when(lambda run: (run.state, run.command) == ("running", STEPPER), "the old run")

    await box.spend(10, workers=[0])
    await box.when(lambda run: run.state == "stopped", "the cap")
    with pytest.raises(Conflict, match="larger --budget"):
        await box.fleet.restart("box")
    lifted = await box.fleet.run("box", RunSpec(STEPPER, budget=math.inf))
    assert (lifted.run.state, lifted.run.budget) == ("running", None)


async def test_a_launch_from_another_machine_inherits_the_budget_from_the_hosts(box, tmp_path):
    await box.up("v4-8")
    await box.launch(STEPPER, budget=10)
    await box.spend(6, workers=[0])
    view = await box.when(lambda run: run.spent >= 6, "the meter")
    services = box.fleet._services
    unsaid = [Status("bundle", run_id=view.run.id)]
    with pytest.raises(Conflict, match="has a budget"):
        await budget.take_over(services, view.slice, RunSpec("true"), None, unsaid, None, print)

    async with Fleet(dataclasses.replace(services.settings, home=tmp_path / "other")) as other:
        try:
            run = (await other.run("box", RunSpec(STEPPER), replace=True)).run
        finally:
            await other.keeper.stop()
    assert run.budget == 10
    assert 6 <= run.spent < 7
