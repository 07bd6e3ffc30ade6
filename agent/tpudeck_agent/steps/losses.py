"""Choose the training loss among the losses that a trainer prints on separate lines."""

from __future__ import annotations

from .layouts import Layout
from .reading import number

_PATIENCE = 3  # steps without the usual loss, before a lesser one takes its place


class LossChooser:
    def __init__(self) -> None:
        self._rank: int | None = None
        self._name = ""
        self._step: int | None = None
        self._missed: set[int | None] = set()

    def choose(
        self,
        layout: Layout,
        numbers: list[str],
        step: int | None,
        values: dict[str, float],
        summary: bool = False,
        repeat: bool = False,
    ) -> float | None:
        """The line's loss, if it is the training loss. A plain one is then taken out of `values`.

        A `summary` is an epoch's, where steps are logged too. A `repeat` cannot replace a loss.
        """
        assert layout.loss is not None
        rank = layout.loss_rank + summary
        if self._rank is not None and rank > self._rank:
            self._missed.add(step)
            if len(self._missed) <= _PATIENCE:
                return None
        elif (
            rank == self._rank and step == self._step and (repeat or layout.loss_name != self._name)
        ):
            return None
        self._rank, self._name, self._step = rank, layout.loss_name, step
        self._missed.clear()
        if not layout.loss_rank:
            values.pop(layout.loss_name, None)
        return number(numbers[layout.loss])
