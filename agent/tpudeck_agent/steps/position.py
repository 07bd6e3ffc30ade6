"""Choose among the counters and losses that one trainer prints, and keep its step and total."""

from enum import IntEnum

from tpudeck_agent.steps.layouts import Line
from tpudeck_agent.steps.names import Counts
from tpudeck_agent.steps.reading import count, number
from tpudeck_agent.steps.training_bar import TrainingBar

_MAX_SOURCES = 256
_MAX_COUNTER_MISSES = 20  # losses under a lesser counter, before it takes the usual one's place
_MAX_LOSS_MISSES = 3  # steps without the usual loss, before a lesser one takes its place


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
        self._missed = 0  # losses under a lesser counter, since the run's was last printed
        self._max_missed = _MAX_COUNTER_MISSES
        self._last: dict[str, int] = {}  # the counter of each kind of line
        self._epoch = self._step_in_epoch = 0  # in the last line that had both
        self._spans_epochs: bool | None = None

    def classify(self, line: Line, step: int, bar: TrainingBar) -> tuple[Rank, bool, int | None]:
        """Return a printed counter's rank, whether it may restart each epoch, and its total."""
        layout, numbers = line.layout, line.numbers
        assert layout.counts
        total = None if layout.total is None else count(numbers[layout.total])
        if layout.counts is Counts.EPOCHS:
            return Rank.EPOCH, True, None
        if layout.counts is Counts.ALL_STEPS or (total and total in bar.planned):
            return Rank.RUN, False, total
        if layout.epoch is not None and numbers[layout.epoch].isdigit():
            # "Epoch 2, step 5/90" counts one epoch, and "step 95/900, epoch 2" the whole run.
            if self._spans_epochs is None and (layout.total or layout.epoch) < layout.epoch:
                self._spans_epochs = True
            epoch = count(numbers[layout.epoch]) or 0
            if self._step_in_epoch and epoch > self._epoch and self._spans_epochs is not False:
                self._spans_epochs = step > self._step_in_epoch
            self._epoch, self._step_in_epoch = epoch, step
            return (Rank.RUN, False, total) if self._spans_epochs else (Rank.LOCAL, True, None)
        if layout.counts > Counts.BATCHES or (layout.loss is None and layout.rate is not None):
            return Rank.RUN, False, total
        before = self._last.get(layout.source)
        # "Train: 3 [100/1251]" has the epoch under another name.
        bar.epochs |= step < (before or 0) or layout.numbered
        return Rank.LOCAL, bar.epochs or before is None, total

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
            self._max_missed, self._missed = max(self._max_missed, 3 * self._missed), 0
        elif rank is Rank.LOCAL and has_loss:
            self._missed += 1
        # A counter that has fallen silent while another trains on belonged to an earlier stage.
        if rank < self.rank and (rank is Rank.EPOCH or self._missed <= self._max_missed):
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


class LossChooser:
    def __init__(self) -> None:
        self._rank: int | None = None
        self._name = ""
        self._step: int | None = None
        self._missed: set[int | None] = set()

    def choose(self, line: Line, step: int | None, summary: bool, repeat: bool) -> float | None:
        """Return the line's loss if it is the training loss. A plain one leaves its values.

        A `summary` is an epoch's, where steps are logged too. A `repeat` cannot replace a loss.
        """
        layout = line.layout
        assert layout.loss is not None
        rank, name = layout.loss_rank + summary, layout.loss_name
        if self._rank is not None and rank > self._rank:
            self._missed.add(step)
            if len(self._missed) <= _MAX_LOSS_MISSES:
                return None
        elif rank == self._rank and step == self._step and (repeat or name != self._name):
            return None
        self._rank, self._name, self._step = rank, name, step
        self._missed.clear()
        if not layout.loss_rank:
            line.values.pop(name, None)
        return number(line.numbers[layout.loss])
