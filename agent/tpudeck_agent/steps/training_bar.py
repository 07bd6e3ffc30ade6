"""Tell the bar that counts training steps from the others, and whether it counts the whole run."""

from dataclasses import dataclass

from tpudeck_agent.steps.bars import Bar

_MAX_CANDIDATES = 8


@dataclass
class SeenBar:
    last: Bar  # its last drawing
    drawings: int = 0  # in which it had moved
    proved: bool = False  # training was logged while it was open
    went_back: bool = False
    foreign: bool = False  # it counts something else than the printed step, such as microbatches
    nested: bool = False
    ended: bool = False

    def is_open(self) -> bool:
        total = self.last.total
        return not self.ended and (total is None or (self.last.step or 0) < total)


class TrainingBar:
    """Finds the training bar by its label, by a loss in it, or by what is logged beside it."""

    def __init__(self) -> None:
        self.planned: set[int] = set()  # the numbers of steps that the settings have named
        self.epochs = False  # the trainer counts epochs, so a bar may count only one
        self._epoch_count: int | None = None
        self.current: SeenBar | None = None  # the training bar
        self._candidates: dict[tuple[str, int | None], SeenBar] = {}
        self._printed = (0, 0)  # the last two steps that were printed
        self._awaited = False  # the Trainer has logged, so the next bar is its own

    def counts_epochs(self, bar: Bar) -> bool:
        """Whether it is the bar of epochs, which keeps its length though its label may change."""
        if bar.label == "epochs":
            self.epochs, self._epoch_count = True, bar.total
            return True
        inner = self.current
        return bool(inner and inner.nested and inner.last.total != bar.total == self._epoch_count)

    def accepts(self, bar: Bar, nested: bool, has_loss: bool) -> bool:
        if bar.label == "epochs":
            return True
        if not has_loss and (bar.label == "other" or not bar.in_steps):
            return False
        known = self.current
        labelled = bar.label in ("run", "training", "epoch")
        if known and (known.last.name, known.last.total) == (bar.name, bar.total):
            back = (bar.step or 0) < (known.last.step or 0)
            if labelled or has_loss or not back:
                known.went_back |= back
                known.drawings += bar.step is not None
                known.last = bar
                return True
        # Beside a training bar, one without a label is an evaluation's even if it shows a loss.
        has_rival = known is not None and (known.is_open() or known.last.label != bar.label)
        if labelled or (has_loss and not (has_rival and known and known.drawings)):
            went_back = known is not None and known.drawings > 0 and bar.label != "run"
            self.current = SeenBar(bar, bar.step is not None, False, went_back, nested=nested)
            return True
        return not (nested or has_loss or (known and known.is_open())) and self._consider(bar)

    def _consider(self, bar: Bar) -> bool:
        before = self._candidates.pop((bar.name, bar.total), None)
        step = bar.step or 0
        goes_on = before is not None and before.proved and step >= (before.last.step or 0)
        is_planned = bar.total in self.planned and not self.current
        if step and (is_planned or self._awaited or (goes_on and step >= self._printed[0])):
            self._prove(SeenBar(bar))
            return True
        self._candidates[bar.name, bar.total] = SeenBar(bar, proved=goes_on and not step)
        if len(self._candidates) > _MAX_CANDIDATES:
            del self._candidates[next(iter(self._candidates))]
        return False

    def _prove(self, seen: SeenBar) -> None:
        seen.proved, seen.drawings = True, 1
        self.current, self._awaited = seen, False
        self._candidates.clear()

    def adopt(self, by_trainer: bool) -> Bar | None:
        """Make the open bar the training bar, as a loss came without a step, and return it."""
        if self.current and self.current.is_open():
            return None
        seen = next((s for s in reversed(self._candidates.values()) if s.is_open()), None)
        if seen is None:
            self._awaited = by_trainer and not self.current
            return None
        self._prove(seen)
        seen.proved = by_trainer
        return seen.last

    def note_step(self, step: int) -> bool:
        """Take in a printed step. False if it shows that the training bar counts something else."""
        if step != self._printed[1]:
            self._printed = self._printed[1], step
        for seen in self._candidates.values():
            seen.proved = seen.is_open() and _may_count(seen.last, step)
        known = self.current
        if known and not known.foreign and not _may_count(known.last, step):
            known.foreign = True
            return False
        return True

    def agrees(self, step: int) -> bool:
        """Whether the training bar, drawn at this step, counts the same as the printed steps."""
        known = self.current
        return bool(known and not (known.foreign or known.went_back) and step >= self._printed[0])

    def counts_the_run(self) -> bool:
        known = self.current
        if known is None or known.went_back:
            return False
        if known.proved or known.last.label == "run" or known.last.total in self.planned:
            return True
        if self.epochs or known.nested or known.last.label == "epoch":
            return False
        # After a resume it may count only the steps that are left. Its first drawing must not pass
        # for the run's first step, which would be taken for a run that has started over.
        return known.drawings > 1

    def was_drawn(self) -> bool:
        return self.current is not None or any(s.is_open() for s in self._candidates.values())


def _may_count(bar: Bar, step: int) -> bool:
    """Whether the bar may count that printed step. It is never far ahead of the prints."""
    return (bar.step or 0) <= 1.5 * step + 5 and step <= (bar.total or step) * 1.01
