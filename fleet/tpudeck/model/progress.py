"""How an operation reports its progress."""

from collections.abc import Callable

Say = Callable[[str], None]  # receives a sentence at a time


def quiet(_: str) -> None:
    pass
