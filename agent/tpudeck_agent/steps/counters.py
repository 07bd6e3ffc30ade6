"""Judge whether a printed counter counts the whole run, or begins again with each epoch."""

from __future__ import annotations

from .layouts import Layout
from .names import Counts
from .position import Position, Rank
from .reading import count
from .training_bar import TrainingBar


class CounterJudge:
    def __init__(self, position: Position, bar: TrainingBar) -> None:
        self._position, self._bar = position, bar
        self._epoch = self._step = 0  # in the last line that had both
        self._spans_epochs: bool | None = None
        self._fractional_epochs = False

    def step(self, layout: Layout, numbers: list[str]) -> int | None:
        """The number of the line's counter, if it has one."""
        if layout.counter and layout.counts is Counts.EPOCHS:
            # Hugging Face's Trainer logs the share of an epoch, which now and then is whole.
            self._fractional_epochs |= not numbers[layout.counter.at].isdigit()
            if self._fractional_epochs or (layout.record and self._bar.was_drawn()):
                return None
        return layout.read_step(numbers)

    def judge(self, layout: Layout, numbers: list[str], step: int) -> tuple[Rank, bool, int | None]:
        """The counter's rank, whether it may begin again, and its total."""
        assert layout.counts
        total = None if layout.total is None else count(numbers[layout.total])
        if layout.counts is Counts.EPOCHS:
            return Rank.EPOCH, True, None
        if layout.counts is Counts.ALL_STEPS or (total and total in self._bar.planned):
            return Rank.RUN, False, total
        if layout.epoch is not None and numbers[layout.epoch].isdigit():
            # "Epoch 2, step 5/90" counts one epoch, and "step 95/900, epoch 2" the whole run.
            if self._spans_epochs is None and (layout.total or layout.epoch) < layout.epoch:
                self._spans_epochs = True
            self._note_epoch(count(numbers[layout.epoch]) or 0, step)
            return (Rank.RUN, False, total) if self._spans_epochs else (Rank.LOCAL, True, None)
        if layout.counts > Counts.BATCHES or (layout.loss is None and layout.rate is not None):
            return Rank.RUN, False, total
        before = self._position.last(layout.source)
        # "Train: 3 [100/1251]" has the epoch under another name.
        self._bar.epochs |= step < (before or 0) or layout.numbered
        return Rank.LOCAL, self._bar.epochs or before is None, total

    def _note_epoch(self, epoch: int, step: int) -> None:
        if self._step and epoch > self._epoch and self._spans_epochs is not False:
            self._spans_epochs = step > self._step
        self._epoch, self._step = epoch, step
