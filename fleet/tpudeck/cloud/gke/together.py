"""Several requests at once, none of which outlives the others' failure."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from tpudeck.concurrency import cancel

T = TypeVar("T")


async def gathered(*work: Awaitable[T]) -> list[T]:
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(*tasks)
