"""Read what `trainer_site/sitecustomize.py` has recorded of a job's Pythons."""

import contextlib
from typing import NamedTuple

_MOST = 16


class Uncaught(NamedTuple):
    """An exception that ended a Python's program."""

    pid: int
    started: float  # by the wall clock
    raised: float
    nested: bool  # another of the job's Pythons had started it
    name: str = "Exception"  # its class. The message could hold a secret.


def read(path: str) -> list[Uncaught]:
    found = []
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        for pid, started, raised, nested, name, *_ in map(str.split, file.readlines()[-_MOST:]):
            found.append(Uncaught(int(pid), float(started), float(raised), nested == "True", name))
    return found
