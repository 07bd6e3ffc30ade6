"""What can be done with a run, whether tpudeck's agents supervise it or a cluster does."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from tpudeck.errors import TpudeckError
from tpudeck.model.progress import Say
from tpudeck.model.views import Metric, RunView


class Copying(Protocol):
    @property
    def at_rest(self) -> bool:
        """The run has ended, and prints no more."""

    def check(self) -> None:
        """Raise what has stopped the copying, if anything has."""


class RunHandle(Protocol):
    id: str
    name: str  # of its slice
    workers: int

    async def explained(self) -> RunView:
        """With the best account that there is of what went wrong."""

    async def wait(self, say: Say) -> RunView: ...

    async def restart(self, say: Say) -> RunView: ...

    async def kill(self) -> RunView: ...

    async def catch_up(self, last: int | None = None) -> list[TpudeckError]:
        """Archive each worker's lines, or its `last` ones. Returns why some may be missing."""

    def copying(self) -> AbstractAsyncContextManager[Copying]:
        """Meanwhile new lines are archived as they come."""

    async def metrics(self, whole: set[object]) -> list[Metric]:
        """`whole` is the caller's note of runs that have nothing more to copy."""
