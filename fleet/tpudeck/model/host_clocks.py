"""Put every host's lines on one clock, without changing the order in which it printed them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

SECOND = 1_000_000  # the archive keeps time in microseconds


class Skew(NamedTuple):
    """By how many seconds a host's clock is ahead. A message takes time, so only bounds show."""

    least: float
    most: float

    def refining(self, earlier: "Skew | None") -> "Skew":
        """Narrow the earlier bounds, or drop them if they clash, as after a clock has stepped."""
        if earlier is None:
            return self
        both = Skew(max(self.least, earlier.least), min(self.most, earlier.most))
        return both if both.least <= both.most else self

    def fits(self, seconds: float) -> bool:
        return self.least <= seconds <= self.most

    def choose(self, known: Iterable[float]) -> float:
        """Pick a figure, one in use if it fits, as hosts agree better than we can measure."""
        return next(filter(self.fits, (*known, 0.0)), (self.least + self.most) / 2)


def corrected(stamps: Sequence[float], skew: float, after: int, until: int) -> list[int]:
    """Turn a worker's stamps into rising times, after `after` and if possible by `until`."""
    times: list[int] = []
    later, ceiling = stamps[-1], until + 1
    for stamp in reversed(stamps):
        if stamp > later:  # the clock was set back here, and the skew is of the clock as it is now
            skew += stamp - later
        at, later = round((stamp - skew) * SECOND), stamp
        times.append(ceiling := at if at < ceiling else ceiling - 1)
    times.reverse()
    return [after := at if at > after else after + 1 for at in times]
