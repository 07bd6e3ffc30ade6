"""Get the agent, the code and the run onto a slice's workers."""

import asyncio
import time
from collections.abc import Awaitable, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

from tpudeck import wording
from tpudeck.errors import HostError
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.runs.assigning import assignment
from tpudeck.runs.code import archives
from tpudeck.services import Say, Services, quiet
from tpudeck_agent.wire import Status

T = TypeVar("T")

_SAY_EVERY = 1.0
_HEAD_START = 0.5


async def equip(
    services: Services, slice: Slice, code: str | None, patience: float, say: Say = quiet
) -> list[Status]:
    workers = await services.workers()
    stack = archives(services.runs, code) if code else []
    everyone, done, sent, said = range(len(slice.endpoints)), 0, 0, time.monotonic()

    def count(size: int) -> None:
        nonlocal sent, said
        sent += size
        if time.monotonic() - said >= _SAY_EVERY:
            said = time.monotonic()
            so_far = f", and {sent / 1e6:,.1f} MB sent" * (sent >= 100_000)
            say(f"Ready: {done} of {wording.count(len(everyone), 'worker')}{so_far}.")

    async def one(worker: int) -> Status:
        nonlocal done
        status = await workers.equip(slice, worker, stack, patience, count)
        done += 1
        count(0)
        return status

    return await _on_each(map(one, everyone))


async def deliver(
    services: Services, record: RunRecord, to: Collection[int], patience: float
) -> None:
    workers = await services.workers()
    stack = archives(services.runs, record.code) if record.code and not record.stopped else []

    led = asyncio.Event()

    async def one(worker: int) -> None:
        if worker and 0 in to:  # or it would call the last run's leader, and have to call again
            with suppress(TimeoutError):
                await asyncio.wait_for(led.wait(), _HEAD_START)
        await workers.assign(record.slice, assignment(record, worker), stack, patience)
        led.set()

    await _on_each(map(one, to))


async def _on_each(work: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every worker finish, so that one failure does not leave the others half done."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    failures = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for failure in failures:
        if not isinstance(failure, HostError) or len(failures) == 1:
            raise failure
    if failures:
        raise HostError(f"{len(failures)} of {len(outcomes)} workers failed. First: {failures[0]}")
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
