"""Check the workers that a person names."""

from collections.abc import Iterable

from tpudeck.errors import InvalidInput


def require_workers(name: str, count: int, named: Iterable[int]) -> None:
    for worker in named:
        if not 0 <= worker < count:
            raise InvalidInput(f"{name} has no worker {worker}. Its last is {count - 1}.")
