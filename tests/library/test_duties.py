"""How a keeper repeats its duties."""

import asyncio
from collections import Counter

from tpudeck import Settings
from tpudeck.concurrency import cancel
from tpudeck.errors import CloudError
from tpudeck.keeper import service
from tpudeck.services import Services


async def test_a_failure_is_logged_once_and_holds_up_no_other_work(monkeypatch, caplog):
    monkeypatch.setattr(service, "_AFTER_ERROR", 0)
    started, under_way = Counter(), {}

    async def find(_):
        return ["failing", "slow", "quick"]

    async def perform(_, subject):
        started[subject] += 1
        if subject == "failing":
            raise CloudError("no answer")
        if subject == "slow":
            await asyncio.Future()

    duty = service.Duty(0, find, perform, keeps_alive=True)
    repeating = asyncio.create_task(duty.repeat(None, under_way))
    async with asyncio.timeout(10):
        while min(started["failing"], started["quick"]) < 3:
            await asyncio.sleep(0)
    assert started["slow"] == 1 and "slow" in under_way
    await cancel(repeating)
    assert caplog.messages == ["failing: no answer"]


async def test_a_keeper_stays_for_its_work_while_the_search_for_more_hangs(tmp_path, monkeypatch):
    found, finished = [["a run"]], asyncio.Event()

    async def find(_):
        return found.pop() if found else await asyncio.Future()

    async def perform(*_):
        await asyncio.sleep(0.5)  # five times as long as the keeper may be idle
        finished.set()

    monkeypatch.setattr(service, "_DUTIES", [service.Duty(0, find, perform, keeps_alive=True)])
    monkeypatch.setattr(service, "_CHECK_EVERY", 0)
    monkeypatch.setattr(service, "_warm_up", lambda _: asyncio.sleep(0))
    monkeypatch.setattr(service, "_spend", lambda _: asyncio.Future())
    services = Services(Settings(tmp_path))
    await service._perform_duties(services, idle_exit=0.1)
    await services.close()
    assert finished.is_set()
