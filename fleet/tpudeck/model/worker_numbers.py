"""Read and check the workers that a person names."""

import re
from collections.abc import Iterable

from tpudeck.errors import InvalidInput


def parse_workers(text: str) -> frozenset[int] | None:
    """Read a text such as `0-3,7`. None stands for all."""
    if text.strip().lower() in ("", "all"):
        return None
    workers: set[int] = set()
    for part in re.split(r"[,\s]+", text.strip(" ,")):
        span = re.fullmatch(r"w?(\d{1,4})(?:-w?(\d{1,4}))?", part)
        if not span or not (some := range(int(span[1]), int(span[2] or span[1]) + 1)):
            raise InvalidInput(f"{text!r} names no workers. Write them like 3, or 0-3,7, or all.")
        workers.update(some)
    return frozenset(workers)


def require_workers(name: str, count: int, named: Iterable[int]) -> None:
    for worker in named:
        if not 0 <= worker < count:
            raise InvalidInput(f"{name} has no worker {worker}. Its last is {count - 1}.")
