"""Turn one worker's parsed lines and bars into steps, and report every number with its step."""

from collections.abc import Callable

from tpudeck_agent.steps.bars import Bar
from tpudeck_agent.steps.layouts import Layout, Line
from tpudeck_agent.steps.names import HELD_OUT, Counts
from tpudeck_agent.steps.pending import PendingValues
from tpudeck_agent.steps.position import LossChooser, Position, Rank
from tpudeck_agent.steps.reading import Figures, Reading, count
from tpudeck_agent.steps.training_bar import TrainingBar


class Tracker:
    def __init__(self, on_values: Callable[[Figures], None] | None) -> None:
        self._on_values, self._losses = on_values, LossChooser()
        self.position, self.bar, self.pending = Position(), TrainingBar(), PendingValues()
        self.heading: Line | None = None  # a line with a counter, which owns the lines below it
        self._unproved: Line | None = None  # a heading that may yet prove to be a step
        self._step_layout: Layout | None = None  # of the last line that gave the step
        self._indexed = False  # an index such as "[100]" has given the step
        self._estimated = False  # the last loss was an estimate
        self._fractional_epochs = False

    def printed(self, line: Line, indented: bool) -> Reading | None:
        heading, layout = self.heading, line.layout
        has_counter = self._has_counter(line)
        is_item = heading and indented and _is_listed_under(heading.layout, layout)
        if heading and layout.terse and not layout.by_trainer and (is_item or not has_counter):
            return self._under(heading, line)
        self.heading = None
        if not has_counter:
            return self._alone(line)
        if layout.listed and layout is not self._step_layout and self._is_worked_example(line):
            return None
        self.heading = line
        # Only the first estimate awaits a better loss: some trainers print nothing but estimates.
        if layout.held_out or (layout.estimate and not self._estimated):
            self._estimated |= not layout.held_out
            self._evaluation(line, line.values)
        elif layout.training:
            return self._step(line, line)
        elif self._is_step_counter(line):
            before = self.position.step, self.position.total
            reading = self._step(line, line)
            # More numbers of the same step are left to count as other work.
            return reading if (self.position.step, self.position.total) != before else None
        elif layout.terse:
            self._hold(line, line)
        elif layout.values:
            self.heading = None
        return None

    def drawn(self, bar: Bar, nested: bool, line: Line | None) -> Reading | None:
        """Take in a bar's drawing. `line` has the numbers of its label and postfix."""
        self.heading = None
        if self.bar.counts_epochs(bar):
            bar.label = "epochs"
            if self.position.rank > Rank.EPOCH:
                return None  # any numbers in it are those of an earlier step
        if bar.label == "held_out":
            if line and bar.step == bar.total:
                self._evaluation(None, _as_held_out(line.values))
            return None
        has_counter = line is not None and self._has_counter(line)
        if not self.bar.accepts(bar, nested, line is not None and line.layout.loss is not None):
            return None
        if not (line and has_counter and (line.layout.counts or 0) >= Counts.STEPS):
            return self._bar_step(bar, line)
        drawn, printed = self._bar_step(bar, None), self._step(line, line)
        if drawn and printed and printed.step is not None and printed.throughput is None:
            return self._reading(printed.loss, drawn.throughput, drawn.unit)
        return printed or drawn

    def _has_counter(self, line: Line) -> bool:
        layout = line.layout
        if layout.counter and layout.counts is Counts.EPOCHS:
            # Hugging Face's Trainer logs the share of an epoch, which now and then is whole.
            self._fractional_epochs |= not line.numbers[layout.counter.at].isdigit()
            if self._fractional_epochs or (layout.by_trainer and self.bar.was_drawn()):
                return False
        return line.step is not None

    def _bar_step(self, bar: Bar, line: Line | None) -> Reading | None:
        """Take the step from the training bar, or from the bar of its epochs."""
        if bar.step is None:
            return None
        position, of_epochs = self.position, bar.label == "epochs"
        has_loss = line is not None and line.layout.loss is not None
        rank = Rank.EPOCH if of_epochs else Rank.LOCAL
        moved = position.offer(bar.step, rank, "epochs" if of_epochs else "bar", has_loss)
        agrees = moved or (not of_epochs and self.bar.agrees(bar.step))
        if agrees:
            if not moved and bar.step >= (position.step or 0):
                position.move(bar.step)
                moved = True
            whole = not of_epochs and self.bar.counts_the_run()
            if position.rank is not Rank.RUN:
                position.per_epoch, position.total = not whole, None
            # A bar that is shorter than a printed total counts only a part of the run.
            least = position.total or position.step or 0
            if whole and bar.total and not bar.rounded_total and bar.total >= least:
                position.total = bar.total
        step = bar.step if agrees else position.step
        if self._on_values and self.pending.waiting and not of_epochs:
            for figures in self.pending.place(step or 0, bar.total):
                self._on_values(figures)
        loss = self._take(step, line) if line else None
        if not moved:
            return None if loss is None else Reading(loss=loss)
        total = position.total
        if bar.rounded_total and not position.per_epoch and self.bar.counts_the_run():
            total = bar.total
        pace = None if of_epochs else bar.pace
        unit = "" if pace is None else "steps/s"
        return Reading(bar.step, total, loss, pace, unit, bar.rounded, position.per_epoch)

    def _is_worked_example(self, line: Line) -> bool:
        """Whether this is a model's "Step 2: loss = 50 - 30", printed in the course of training.

        It is worded unlike the trainer's line, and a trainer's numbers are seldom whole.
        """
        if self.position.step is None or line.layout == self._step_layout:
            return False
        shown = line.numbers if line.layout.loss is None else [line.numbers[line.layout.loss]]
        return all(count(each) is not None and "." not in each for each in shown)

    def _is_step_counter(self, line: Line) -> bool:
        """Whether a counter with no sign of training is the one that has been giving the step."""
        layout, last, counter = line.layout, self._step_layout, line.layout.counter
        if last is None or counter is None:
            return False
        is_step = self.position.step == count(line.numbers[counter.at])
        if counter.total is None:
            is_index = layout.counts is Counts.INDEX and self._indexed
            return bool(layout.values) and layout.terse and (is_step or is_index)
        same_total = self.position.total == count(line.numbers[counter.total])
        is_same_counter = same_total and layout.counts is last.counts
        return is_same_counter or (is_step and layout.counts is Counts.STEPS)

    def _hold(self, heading: Line, line: Line) -> None:
        """Keep the line's values until the heading's counter proves to be a step."""
        if self._unproved and self._unproved.step == heading.step:
            heading.held = self._unproved.held
        heading.held.update(line.values)
        self._unproved = heading

    def _under(self, heading: Line, line: Line) -> Reading | None:
        """Take in numbers that belong to a counter on a line above."""
        if line.layout.held_out:
            self._evaluation(heading, line.values)
        elif heading.layout.held_out:
            self._evaluation(heading, _as_held_out(line.values))
        elif _gives_loss_of(heading.layout, line.layout):
            return self._step(heading, line)
        elif heading is self._unproved or not (heading.layout.training or self._step_layout):
            self._hold(heading, line)
        elif line.layout.loss is None and heading.step == self.position.step:
            self._take(heading.step, line)
        return None

    def _alone(self, line: Line) -> Reading | None:
        """Take in numbers without a step: an evaluation's, or those of the training bar's step."""
        layout, by_trainer = line.layout, line.layout.by_trainer
        if not layout.values or not (layout.terse or by_trainer or layout.held_out):
            return None
        # The Trainer's last dict has the mean loss of the whole run.
        is_last = "train_runtime" in layout.values
        has_loss = layout.loss is not None and not is_last
        adopts = has_loss or (by_trainer and self.position.step is None)
        adopted = self.bar.adopt(by_trainer) if adopts else None
        drawn = self._bar_step(adopted, None) if adopted else None
        printed = self._step_layout is not None and self._step_layout.counts is not Counts.EPOCHS
        on_bar, bar = self.position.rank is Rank.LOCAL and not printed, self.bar.current
        if is_last and bar:
            bar.ended = True  # though it may have stopped short
        if not (by_trainer or layout.held_out or (has_loss and on_bar and bar and bar.is_open())):
            return None
        loss = self._losses.choose(line, None, False, False) if has_loss else None
        figures = Figures(self.position.step or 0, loss, line.values)
        if self._on_values and by_trainer and not printed:
            self.pending.waiting.append(figures)
        elif self._on_values and self.position.step is not None:
            self._on_values(figures)
        if loss is None:
            return drawn
        if not on_bar:
            return Reading(loss=loss)
        pace = bar.last.pace if bar else None
        return self._reading(loss, pace, "steps/s" if pace else "")

    def _step(self, heading: Line, line: Line) -> Reading | None:
        """Take the heading's counter as a training step, and the line as its numbers."""
        position, step = self.position, heading.step
        layout, last = heading.layout, self._step_layout
        assert step is not None
        rank, per_epoch, total = position.classify(heading, step, self.bar)
        moved = position.offer(step, rank, layout.source, line.layout.loss is not None)
        outranked = rank < position.rank
        if outranked and last and last.counts is layout.counts and step >= (position.step or 0):
            position.move(step)  # the same counter, in a line that also names the epoch
            moved, outranked = True, False
        elif moved:
            position.per_epoch = per_epoch
            position.total = None if per_epoch else total or position.total
        if not outranked:
            self._step_layout = layout
            self._indexed |= layout.counts is Counts.INDEX
            if rank is Rank.RUN and not self.bar.note_step(step):
                position.total = total
        at = position.step if outranked else step
        if self._unproved and self._unproved.step == step:
            self._report(at or 0, None, self._unproved.held)
        self._unproved = None
        # At one step, a second kind of line with a plain "loss" has an evaluation's.
        other = last is not None and last.values.keys() != layout.values.keys()
        loss = self._take(at, line, outranked and rank is Rank.EPOCH, layout.refers or other)
        if outranked or (not moved and loss is None):
            return None if loss is None else Reading(loss=loss)
        pace = line.rate()
        return self._reading(loss, pace, "" if pace is None else line.layout.unit, layout.rounded)

    def _take(
        self, step: int | None, line: Line, summary: bool = False, repeat: bool = False
    ) -> float | None:
        """Report the line's numbers, and return its loss if that is the training loss."""
        loss = None
        if line.layout.loss is not None:
            loss = self._losses.choose(line, step, summary, repeat)
            self._estimated &= line.layout.estimate
        self._report(step, loss, line.values)
        return loss

    def _evaluation(self, heading: Line | None, values: dict[str, float]) -> None:
        """Report an evaluation at the step that it names, or else at the latest."""
        step, position = self.position.step, self.position
        if heading and (counts := heading.layout.counts) and not heading.layout.own_counter:
            named = counts >= Counts.AMOUNT and not position.per_epoch
            if named or (counts is Counts.EPOCHS and position.rank is Rank.EPOCH):
                step = heading.step
        self._report(step, None, values)

    def _report(self, step: int | None, loss: float | None, values: dict[str, float]) -> None:
        if self._on_values and step is not None and (values or loss is not None):
            self._on_values(Figures(step, loss, values))

    def _reading(
        self, loss: float | None, pace: float | None, unit: str, rounded: bool = False
    ) -> Reading:
        position = self.position
        return Reading(position.step, position.total, loss, pace, unit, rounded, position.per_epoch)


def _gives_loss_of(heading: Layout, below: Layout) -> bool:
    """Whether a line has its heading's loss. Settings have "steps: 900" and "z_loss: 0.1" too."""
    if below.loss is None or heading.loss is not None or heading.counter is None:
        return False
    if heading.training or heading.counter.total is not None:
        return True
    return below.loss_rank < 2 or (not heading.counter.assigned and below.loss_rank < 4)


def _is_listed_under(heading: Layout, below: Layout) -> bool:
    """Whether an indented line's counter is one more item under its heading, and no new step."""
    outer, inner = heading.counter, below.counter
    return bool(outer and inner and outer.words != inner.words and below.loss is None)


def _as_held_out(values: dict[str, float]) -> dict[str, float]:
    return {
        name if HELD_OUT.search(name.lower()) else f"eval_{name}": value
        for name, value in values.items()
    }
