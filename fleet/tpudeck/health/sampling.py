"""Ask workers how hard their chips are working."""

import asyncio
import importlib
from collections.abc import Iterable
from typing import Any

from tpudeck.agents.status import Answers
from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import HostError
from tpudeck.model import gpus
from tpudeck.model.runs import RunRecord
from tpudeck.model.views import Chip
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Status

_AT_ONCE = 4


def with_holders(answers: Answers) -> list[int]:
    return sorted(w for w, a in answers.items() if isinstance(a, Status) and a.health.holders)


async def read(
    services: Services, record: RunRecord, workers: Iterable[int]
) -> dict[int, tuple[Chip, ...]]:
    if not (workers := list(workers)) or not services.is_direct(record):
        return {}
    pool, slots = (await services.workers()).ssh, asyncio.Semaphore(_AT_ONCE)
    source = "nvidia" if gpus.has_gpus(record.slice.accelerator) else "libtpu"
    gauge = await in_thread(lambda: _load(source))

    async def one(worker: int) -> tuple[Chip, ...]:
        async with slots:
            try:
                return tuple(await gauge.read(await pool.connection(record.slice, worker)))
            except HostError:
                return ()

    return dict(zip(workers, await asyncio.gather(*map(one, workers)), strict=True))


def _load(source: str) -> Any:
    with LOADING:
        return importlib.import_module(f"tpudeck.health.{source}")
