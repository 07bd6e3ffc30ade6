"""Turn one worker's lines and bars into steps, and file every number under its step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from .bars import Bar
from .counters import CounterJudge
from .layouts import Layout, parse
from .losses import LossChooser
from .names import HELD_OUT, Counts
from .position import Position, Rank
from .reading import Figures, Reading, count
from .training_bar import TrainingBar
from .unplaced import Unplaced


@dataclass
class _Heading:
    """A line with a counter. The lines of numbers that follow it belong to it."""

    layout: Layout
    numbers: list[str]
    step: int
    values: dict[str, float] = field(default_factory=dict)  # kept until it proves to be a step

    def is_proved_by(self, layout: Layout) -> bool:
        """Whether a line below gives its loss. Settings have "steps: 900" and "z_loss: 0.1" too."""
        mine = self.layout
        if layout.loss is None or mine.loss is not None or mine.counter is None:
            return False
        if mine.training or mine.counter.total is not None:
            return True
        return layout.loss_rank < 2 or (not mine.counter.assigned and layout.loss_rank < 4)

    def lists(self, layout: Layout) -> bool:
        """Whether an indented line's counter is one more item under this line, and no new step."""
        mine, its = self.layout.counter, layout.counter
        return bool(mine and its and mine.words != its.words and layout.loss is None)


class Tracker:
    def __init__(self, file: Callable[[Figures], None] | None) -> None:
        self._file = file
        self.position, self.bar, self.unplaced = Position(), TrainingBar(), Unplaced()
        self._losses, self._counters = LossChooser(), CounterJudge(self.position, self.bar)
        self.heading: _Heading | None = None
        self._unproved: _Heading | None = None
        self._leader: Layout | None = None  # of the last line that gave the step
        self._estimated = False  # the last loss was an estimate

    def line(self, layout: Layout, numbers: list[str], indented: bool = False) -> Reading | None:
        heading, self.heading = self.heading, None
        step = self._counters.step(layout, numbers)
        if (
            heading
            and layout.terse
            and not (layout.record and layout.epoch is not None)
            and (step is None or (indented and heading.lists(layout)))
        ):
            self.heading = heading
            return self._under(heading, layout, numbers)
        if step is None:
            return self._alone(layout, numbers)
        if (
            layout.listed
            and layout is not self._leader
            and self._is_worked_example(layout, numbers)
        ):
            return None
        self.heading = heading = _Heading(layout, numbers, step)
        if layout.held_out or (layout.estimate and self._is_estimate()):
            self._evaluation(heading, self._values(layout, numbers))
            return None
        if layout.training:
            return self._step(heading, layout, numbers)
        if self._goes_on(layout, numbers):
            before = self.position.step, self.position.total
            reading = self._step(heading, layout, numbers)
            # More numbers of the same step are left to count as other work.
            return reading if (self.position.step, self.position.total) != before else None
        if layout.terse:
            self._hold(heading, self._values(layout, numbers))
        elif layout.values:
            self.heading = None
        return None

    def drawing(
        self, bar: Bar, nested: bool, layout: Layout | None, numbers: list[str]
    ) -> Reading | None:
        self.heading = None
        if self.bar.counts_epochs(bar):
            bar.label = "epochs"
            if self.position.rank > Rank.EPOCH:
                return None  # any numbers in it are those of an earlier step
        if bar.label == "held_out":
            if layout and bar.step == bar.total:
                self._evaluation(None, _as_held_out(self._values(layout, numbers)))
            return None
        step = self._counters.step(layout, numbers) if layout else None
        has_loss = layout is not None and layout.loss is not None
        if not self.bar.accepts(bar, nested, has_loss):
            return None
        if layout and step is not None and layout.counts and layout.counts >= Counts.STEPS:
            drawn = self._drawn(bar, None, [])
            printed = self._step(_Heading(layout, numbers, step), layout, numbers)
            if drawn and printed and printed.step is not None and printed.throughput is None:
                return self._reading(printed.loss, drawn.throughput, drawn.unit)
            return printed or drawn
        return self._drawn(bar, layout, numbers)

    def take_custom(self, step: int, loss: float | None, text: str) -> None:
        """The user's pattern has read this line. It decides the step and the loss."""
        self.position.rank = Rank.RUN
        self.position.move(step)
        if self._file:
            shape, numbers = parse(text, text.lower())
            values = shape.read_values(numbers) if shape else {}
            others = {name: value for name, value in values.items() if value not in (step, loss)}
            self._file(Figures(step, loss, others))

    def _drawn(self, bar: Bar, layout: Layout | None, numbers: list[str]) -> Reading | None:
        if bar.step is None:
            return None
        position, of_epochs = self.position, bar.label == "epochs"
        has_loss = layout is not None and layout.loss is not None
        rank = Rank.EPOCH if of_epochs else Rank.LOCAL
        moved = position.offer(bar.step, rank, "epochs" if of_epochs else "bar", has_loss)
        agrees = moved or (not of_epochs and self.bar.agrees(bar.step))
        if agrees:
            if not moved and bar.step >= (position.step or 0):
                position.move(bar.step)
                moved = True
            whole = not of_epochs and self.bar.counts_the_run()
            if position.rank is not Rank.RUN:
                position.per_epoch = not whole
                position.total = None
            # A bar that is shorter than a printed total counts only a part of the run.
            least = position.total or position.step or 0
            if whole and bar.total and not bar.rounded_total and bar.total >= least:
                position.total = bar.total
        step = bar.step if agrees else position.step
        if self._file and self.unplaced.waiting and not of_epochs:
            for figures in self.unplaced.place(step or 0, bar.total):
                self._file(figures)
        loss = self._take(step, layout, numbers) if layout else None
        if not moved:
            return None if loss is None else Reading(loss=loss)
        total = position.total
        if bar.rounded_total and not position.per_epoch and self.bar.counts_the_run():
            total = bar.total
        unit = "steps/s" if bar.pace is not None and not of_epochs else ""
        pace = bar.pace if unit else None
        return Reading(bar.step, total, loss, pace, unit, bar.rounded, position.per_epoch)

    def _is_worked_example(self, layout: Layout, numbers: list[str]) -> bool:
        """Whether this is a model's "Step 2: loss = 50 - 30", printed in the course of training.

        It is worded unlike the trainer's line, and a trainer's numbers are seldom whole.
        """
        if self.position.step is None or layout == self._leader:
            return False
        shown = numbers if layout.loss is None else [numbers[layout.loss]]
        return all(count(each) is not None and "." not in each for each in shown)

    def _is_estimate(self) -> bool:
        """Whether a better loss can be expected. Some trainers print nothing but estimates."""
        before, self._estimated = self._estimated, True
        return not before

    def _goes_on(self, layout: Layout, numbers: list[str]) -> bool:
        """Whether a counter with no sign of training is the one that has been giving the step."""
        leader, counter = self._leader, layout.counter
        if leader is None or counter is None:
            return False
        is_step = self.position.step == count(numbers[counter.at])
        if counter.total is not None:
            same = self.position.total == count(numbers[counter.total])
            return (same and layout.counts is leader.counts) or (
                is_step and layout.counts is Counts.STEPS
            )
        is_index = layout.counts is Counts.INDEX and Counts.INDEX in self.position.kinds
        return bool(layout.values) and layout.terse and (is_step or is_index)

    def _hold(self, heading: _Heading, values: dict[str, float]) -> None:
        if self._unproved and self._unproved.step == heading.step:
            heading.values = self._unproved.values
        heading.values.update(values)
        self._unproved = heading

    def _under(self, heading: _Heading, layout: Layout, numbers: list[str]) -> Reading | None:
        if heading.layout.held_out or layout.held_out:
            values = self._values(layout, numbers)
            self._evaluation(heading, values if layout.held_out else _as_held_out(values))
        elif heading.is_proved_by(layout):
            return self._step(heading, layout, numbers)
        elif heading is self._unproved or not (heading.layout.training or self._leader):
            self._hold(heading, self._values(layout, numbers))
        elif layout.loss is None and heading.step == self.position.step:
            self._take(heading.step, layout, numbers)
        return None

    def _alone(self, layout: Layout, numbers: list[str]) -> Reading | None:
        """Numbers without a step: an evaluation's, or those of the step in the training bar."""
        by_trainer = layout.record and layout.epoch is not None  # Hugging Face's
        if not layout.values or not (layout.terse or by_trainer or layout.held_out):
            return None
        # The Trainer's last dict has the mean loss of the whole run.
        is_last = "train_runtime" in layout.values
        has_loss = layout.loss is not None and not is_last
        adopts = has_loss or (by_trainer and self.position.step is None)
        adopted = self.bar.adopt(by_trainer) if adopts else None
        drawn = self._drawn(adopted, None, []) if adopted else None
        printed = self._leader is not None and self._leader.counts is not Counts.EPOCHS
        on_bar = self.position.rank is Rank.LOCAL and not printed
        if is_last:
            self.bar.end()
        if not (by_trainer or layout.held_out or (has_loss and on_bar and self.bar.is_open())):
            return None
        values = self._values(layout, numbers)
        loss = self._losses.choose(layout, numbers, None, values) if has_loss else None
        figures = Figures(self.position.step or 0, loss, values)
        if self._file and by_trainer and not printed:
            self.unplaced.add(figures, values.get("epoch"))
        elif self._file and self.position.step is not None:
            self._file(figures)
        if loss is None:
            return drawn
        if not on_bar:
            return Reading(loss=loss)
        pace = self.bar.pace()
        return self._reading(loss, pace, "steps/s" if pace else "")

    def _step(self, heading: _Heading, layout: Layout, numbers: list[str]) -> Reading | None:
        """The heading's counter is a training step, and the line has numbers of it."""
        position, step, source = self.position, heading.step, heading.layout.source
        rank, per_epoch, total = self._counters.judge(heading.layout, heading.numbers, step)
        leader, has_loss = self._leader, layout.loss is not None
        moved = position.offer(step, rank, source, has_loss)
        outranked = rank < position.rank
        same = leader is not None and leader.counts is heading.layout.counts
        if outranked and same and step >= (position.step or 0):
            position.move(step)  # the same counter, in a line that also names the epoch
            moved, outranked = True, False
        elif moved:
            position.per_epoch = per_epoch
            position.total = None if per_epoch else total or position.total
        if not outranked:
            self._leader = heading.layout
            position.kinds.add(heading.layout.counts)
            if rank is Rank.RUN and not self.bar.note_step(step):
                position.total = total
        at = position.step if outranked else step
        if self._file and self._unproved and self._unproved.step == step and self._unproved.values:
            self._file(Figures(at or 0, None, self._unproved.values))
        self._unproved = None
        # At one step, a second kind of line with a plain "loss" has an evaluation's.
        other = leader is not None and leader.values.keys() != heading.layout.values.keys()
        summary, repeat = outranked and rank is Rank.EPOCH, heading.layout.refers or other
        loss = self._take(at, layout, numbers, summary, repeat)
        if outranked or (not moved and loss is None):
            return None if loss is None else Reading(loss=loss)
        pace = layout.read_rate(numbers)
        return self._reading(
            loss, pace, "" if pace is None else layout.unit, heading.layout.rounded
        )

    def _take(
        self,
        step: int | None,
        layout: Layout,
        numbers: list[str],
        summary: bool = False,
        repeat: bool = False,
    ) -> float | None:
        """File the line's numbers, and return its loss if that is the training loss."""
        values, loss = self._values(layout, numbers), None
        if layout.loss is not None:
            loss = self._losses.choose(layout, numbers, step, values, summary, repeat)
            self._estimated &= layout.estimate
        if self._file and step is not None and (values or loss is not None):
            self._file(Figures(step, loss, values))
        return loss

    def _evaluation(self, heading: _Heading | None, values: dict[str, float]) -> None:
        """An evaluation belongs to the step that it names, or else to the latest."""
        step, position = self.position.step, self.position
        if heading and (counts := heading.layout.counts) and not heading.layout.own_counter:
            named = counts >= Counts.AMOUNT and not position.per_epoch
            if named or (counts is Counts.EPOCHS and position.rank is Rank.EPOCH):
                step = heading.step
        if self._file and values and step is not None:
            self._file(Figures(step, None, values))

    def _values(self, layout: Layout, numbers: list[str]) -> dict[str, float]:
        return layout.read_values(numbers) if self._file else {}

    def _reading(
        self, loss: float | None, pace: float | None, unit: str, rounded: bool = False
    ) -> Reading:
        position = self.position
        return Reading(position.step, position.total, loss, pace, unit, rounded, position.per_epoch)


def _as_held_out(values: dict[str, float]) -> dict[str, float]:
    return {
        name if HELD_OUT.search(name.lower()) else f"eval_{name}": value
        for name, value in values.items()
    }
