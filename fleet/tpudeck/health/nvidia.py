"""Read a worker's GPUs from nvidia-smi, through its SSH connection."""

import asyncio
import contextlib
import math

import asyncssh

from tpudeck.model.views import Chip

_ASK = (
    "timeout 10 nvidia-smi --format=csv,noheader,nounits"
    " --query-gpu=index,memory.used,memory.total,utilization.gpu"
)
_SECONDS = 12.0
_MIB = 2**20


async def read(connection: asyncssh.SSHClientConnection) -> tuple[Chip, ...]:
    """Return the GPUs, or none if the driver is missing or stuck."""
    with contextlib.suppress(asyncssh.Error, OSError):
        async with asyncio.timeout(_SECONDS):
            done = await connection.run(_ASK, encoding="utf-8", errors="replace")
        return parse(str(done.stdout or ""))
    return ()


def parse(printed: str) -> tuple[Chip, ...]:
    """Parse nvidia-smi's table, in which a figure that a GPU does not report is [N/A]."""
    chips = []
    for index, *figures in (line.split(",") for line in printed.splitlines()):
        if index.strip().isdecimal() and len(figures) == 3:
            used, total, busy = map(_number, figures)
            sizes = (None if mib is None else int(mib * _MIB) for mib in (used, total))
            chips.append(Chip(int(index), next(sizes), next(sizes), busy))
    return tuple(chips)


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None
