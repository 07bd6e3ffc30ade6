"""Ask workers how hard their chips are working."""

import asyncio
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import HostError
from tpudeck.model import gpus
from tpudeck.model.slices import Slice
from tpudeck.model.views import Chip
from tpudeck.run_state.status import Answers
from tpudeck_agent.protocol.wire import Status

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

_AT_ONCE = 4


def with_holders(answers: Answers) -> list[int]:
    return sorted(w for w, a in answers.items() if isinstance(a, Status) and a.health.holders)


async def read(
    pool: "SshPool", slice: Slice, workers: Sequence[int]
) -> dict[int, tuple[Chip, ...]]:
    slots = asyncio.Semaphore(_AT_ONCE)
    source = "nvidia" if gpus.has_gpus(slice.accelerator) else "libtpu"
    gauge = await in_thread(lambda: _load(source))

    async def one(worker: int) -> tuple[Chip, ...]:
        async with slots:
            try:
                return tuple(await gauge.read(await pool.connection(slice, worker)))
            except HostError:
                return ()

    return dict(zip(workers, await asyncio.gather(*map(one, workers)), strict=True))


def _load(source: str) -> Any:
    with LOADING:
        return importlib.import_module(f"tpudeck.health.{source}")
