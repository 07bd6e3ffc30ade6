"""Rank the counters that one trainer prints against each other, and keep its step and total."""

from __future__ import annotations

from enum import IntEnum

_MAX_SOURCES = 256
_PATIENCE = 20


class Rank(IntEnum):
    NONE = 0
    EPOCH = 1
    LOCAL = 2  # a bar, or a counter that may begin again with each epoch
    RUN = 3


class Position:
    def __init__(self) -> None:
        self.step: int | None = None
        self.total: int | None = None
        self.rank = Rank.NONE  # of the best counter so far
        self.per_epoch = False
        self.kinds: set[object] = set()  # of the printed counters that have given the step
        self._unheard = 0  # losses under a lesser counter, since the run's was last printed
        self._patience = _PATIENCE
        self._last: dict[str, int] = {}

    def last(self, source: str) -> int | None:
        return self._last.get(source)

    def offer(self, step: int, rank: Rank, source: str, has_loss: bool) -> bool:
        """Take in a counter, and say whether it is now the step.

        A number below the step is usually a late line about an earlier step. It moves the step
        back only if the same kind of line has been higher, or a new kind begins far lower.
        """
        before = self._last.get(source)
        if before is None and len(self._last) >= _MAX_SOURCES:
            self._last.clear()
        self._last[source] = step
        if rank is Rank.RUN:
            self._patience, self._unheard = max(self._patience, 3 * self._unheard), 0
        elif rank is Rank.LOCAL and has_loss:
            self._unheard += 1
        # A counter that has fallen silent while another trains on belonged to an earlier stage.
        if rank < self.rank and (rank is Rank.EPOCH or self._unheard <= self._patience):
            return False
        better, worse, self.rank = rank > self.rank, rank < self.rank, rank
        if self.step is not None and step < self.step and not worse:
            far = 2 * step < self.step and (has_loss or better)
            if not (far if before is None else step < before):
                return False
            self.total = None
        self.move(step)
        return True

    def move(self, step: int) -> None:
        self.step = step
        if self.total is not None and step > self.total:
            self.total = None
