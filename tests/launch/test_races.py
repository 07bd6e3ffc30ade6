"""A launch that meets another, or a preemption."""

import asyncio
import time

import pytest

from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import Conflict, Fleet, RunSpec, Settings, SliceSpec
from tpudeck.hosts.workers import Workers
from tpudeck.launch import replacing
from tpudeck.model.slices import STORE_LABEL


async def test_a_refused_launch_from_another_machine_leaves_the_winner_its_slice(
    box, tmp_path, monkeypatch
):
    """The loser arrives after the winner has looked at the workers, and before it has told them."""
    displace, said = replacing.displace, []
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path / "theirs"))
    async with Fleet(Settings.load()) as theirs:
        monkeypatch.setenv("TPUDECK_HOME", str(box.fleet.settings.home))
        looked = asyncio.Event()

        async def slowly(services, *arguments):
            if not looked.is_set():
                looked.set()
                await eventually(lambda: any("Waiting" in line for line in said), "the loser")
            return await displace(services, *arguments)

        async def lose():
            await looked.wait()
            with pytest.raises(Conflict, match="already has a live run"):
                await theirs.run("box", RunSpec("true"), say=said.append)

        monkeypatch.setattr(replacing, "displace", slowly)
        name, _ = await asyncio.gather(box.run("$TPUDECK_RUN"), lose())

    view = await box.fleet.status("box", prices=False)
    assert view.slice.labels[STORE_LABEL] == f"local-{box.fleet._services.runs.id}"
    assert await box.after_a_preemption() == name


@pytest.fixture
def preempted_in_the_upload(lab, monkeypatch):
    """Has the time of the preemption, once it has come."""
    send, when = Workers._send, []

    async def cut_short(*arguments):
        if not when:
            lab.emulator.preempt("box", notice=False)
            when.append(time.monotonic())
        await send(*arguments)

    monkeypatch.setattr(Workers, "_send", cut_short)
    return when


async def test_a_recovery_takes_a_run_whose_slice_went_during_the_upload(
    box, code, preempted_in_the_upload
):
    assert await box.run("$(bash train.sh)", sync=str(code)) == "first"
    assert any("was preempted during the launch" in line for line in box.said)
    assert (await box.fleet.status("box", prices=False)).run.recoveries == 1


async def test_without_recovery_that_launch_says_so_at_once(fleet, code, preempted_in_the_upload):
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    with pytest.raises(Conflict, match="preempted during the launch, so the run was not started"):
        await fleet.run("box", RunSpec("true", sync=str(code), recover=False))
    assert time.monotonic() - preempted_in_the_upload[0] < 30
