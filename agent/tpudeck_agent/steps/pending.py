"""Find the step of numbers that are printed beside a bar, as Hugging Face's Trainer does.

tqdm erases its bar for a print and then draws it again, so the next drawing has the step. Where a
log has kept only some drawings, the step is worked out from the interval between the prints.
"""

from collections import deque
from collections.abc import Iterator

from tpudeck_agent.steps.reading import Figures

_MAX_WAITING = 64
_ROUND = 10  # people log every 10, 50 or 500 steps
_MAX_GUESSES = 200


class PendingValues:
    def __init__(self) -> None:
        self.waiting: deque[Figures] = deque(maxlen=_MAX_WAITING)  # under the step last drawn
        self._last = self._interval = 0
        self._last_epoch: float | None = 0.0

    def place(self, drawn: int, total: int | None) -> Iterator[Figures]:
        """Yield those that belong to this drawing or an earlier one, each with its step."""
        if drawn < self._last:
            self._last = self._interval = 0
        while self.waiting:
            figures = self.waiting[0]
            epoch = figures.values.get("epoch")
            if figures.loss is None:
                same_epoch = epoch is not None and epoch == self._last_epoch
                step = self._last if same_epoch and figures.step <= self._last else drawn
            elif drawn == self._last:
                return  # its own drawing is still in the other pipe
            else:
                step = self._step(max(figures.step, self._last + 1), drawn, total, epoch)
                self._last, self._interval, self._last_epoch = step, step - self._last, epoch
            self.waiting.popleft()
            yield figures._replace(step=step)

    def _step(self, low: int, high: int, total: int | None, epoch: float | None) -> int:
        due = self._last + self._interval
        if self._last > 1 and self._last % self._interval == 0 and low <= due <= high:
            return due
        # The drawing is doubted only at an odd step, with a round one close before it.
        if high % 5 == 0 or 2 * low < high or (epoch and epoch.is_integer()):
            return high
        if high == low + 1 and low % _ROUND == 0 and low > self._last + 1:
            return low
        if not (epoch and total and 0 < epoch < 1e9) or _fits(high, total, epoch):
            return high
        guesses = range(low + -low % _ROUND, high, _ROUND)[:_MAX_GUESSES]
        fitting = [step for step in guesses if _fits(step, total, epoch)]
        return fitting[0] if len(fitting) == 1 else high


def _fits(step: int, total: int, epoch: float) -> bool:
    """Whether this step is that far into a whole number of epochs, to two decimals."""
    return abs(round(epoch * total / step) * step / total - epoch) <= 0.005
