"""What `run` and `restart` return once every worker has started."""

import asyncio

from tests.support.lab import STEPPER, ZONE
from tpudeck import RunSpec, SliceSpec
from tpudeck.store.runs import RunStore


async def test_the_new_attempt_is_returned_though_the_store_is_slower_than_the_workers(
    fleet, monkeypatch
):
    observe = RunStore.observe

    async def slowly(*arguments):
        await asyncio.sleep(3)
        return await observe(*arguments)

    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    monkeypatch.setattr(RunStore, "observe", slowly)
    run = (await fleet.run("box", RunSpec(STEPPER, setup="sleep 1"))).run
    assert (run.state, run.attempt) == ("running", 1)
    run = await fleet.restart("box")
    assert (run.state, run.attempt) == ("running", 2)
