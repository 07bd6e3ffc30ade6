"""Ask workers how hard their chips are working."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import HostError
from tpudeck.model import gpus
from tpudeck.model.slices import Slice
from tpudeck.model.views import Chip
from tpudeck.run_state.status import Answers
from tpudeck_agent.protocol.wire import Status

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection

    from tpudeck.hosts.ssh import SshPool

_AT_ONCE = 4


class HealthSource(Protocol):
    async def read(self, slice: Slice, workers: Sequence[int]) -> dict[int, tuple[Chip, ...]]:
        """Return the chips of each of these workers, and none for one that cannot be read."""


class SshSource(HealthSource):
    """Asks each worker's libtpu, or its nvidia-smi, through its SSH connection."""

    def __init__(self, pool: "SshPool") -> None:
        self._pool = pool

    async def read(self, slice: Slice, workers: Sequence[int]) -> dict[int, tuple[Chip, ...]]:
        slots = asyncio.Semaphore(_AT_ONCE)
        read_chips = await in_thread(lambda: _load_reader(slice))

        async def one(worker: int) -> tuple[Chip, ...]:
            async with slots:
                try:
                    return await read_chips(await self._pool.connection(slice, worker))
                except HostError:
                    return ()

        return dict(zip(workers, await asyncio.gather(*map(one, workers)), strict=True))


def with_holders(answers: Answers) -> list[int]:
    """Return the workers on which a process holds the chips."""
    return sorted(w for w, a in answers.items() if isinstance(a, Status) and a.health.holders)


def _load_reader(slice: Slice) -> Callable[["SSHClientConnection"], Awaitable[tuple[Chip, ...]]]:
    with LOADING:  # grpcio is slow to import
        if gpus.has_gpus(slice.accelerator):
            from tpudeck.health.nvidia import read
        else:
            from tpudeck.health.libtpu import read
    return read
