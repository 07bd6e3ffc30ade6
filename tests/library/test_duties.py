"""How a keeper repeats its duties."""

import asyncio
from collections import Counter

from tpudeck.concurrency import cancel
from tpudeck.errors import CloudError
from tpudeck.keeper import service


async def test_a_failure_is_logged_once_and_holds_up_no_other_work(monkeypatch, caplog):
    monkeypatch.setattr(service, "_AFTER_ERROR", 0)
    started, stays = Counter(), []

    async def find(_):
        return ["failing", "slow", "quick"]

    async def perform(_, subject):
        started[subject] += 1
        if subject == "failing":
            raise CloudError("no answer")
        if subject == "slow":
            await asyncio.Future()

    duty = service.Duty(0, find, perform, keeps_alive=True)
    repeating = asyncio.create_task(duty.repeat(None, lambda: stays.append(True)))
    async with asyncio.timeout(10):
        while min(started["failing"], started["quick"]) < 3:
            await asyncio.sleep(0)
    await cancel(repeating)
    assert started["slow"] == 1 and stays
    assert caplog.messages == ["failing: no answer"]
