"""Put every host's lines on one clock, without changing the order in which it printed them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

SECOND = 1_000_000  # the archive keeps time in microseconds


class Skew(NamedTuple):
    """By how many seconds a host's clock is ahead. A message takes time, so only bounds show."""

    least: float
    most: float

    def refining(self, earlier: "Skew | None") -> "Skew":
        """Bounds that contradict the earlier ones mean that a clock has stepped, or drifted."""
        if earlier is None:
            return self
        both = Skew(max(self.least, earlier.least), min(self.most, earlier.most))
        return both if both.least <= both.most else self

    def fits(self, seconds: float) -> bool:
        return self.least <= seconds <= self.most

    def choose(self, known: Iterable[float]) -> float:
        """Hosts usually agree better than we can measure, so a figure in use is kept if it fits."""
        return next(filter(self.fits, (*known, 0.0)), (self.least + self.most) / 2)


def corrected(stamps: Sequence[float], skew: float, after: int, until: int) -> list[int]:
    """A worker's stamps as rising times, later than `after` and, if there is room, by `until`."""
    times: list[int] = []
    later, ceiling = stamps[-1], until + 1
    for stamp in reversed(stamps):
        if stamp > later:  # the clock was set back here, and the skew is of the clock as it is now
            skew += stamp - later
        at, later = round((stamp - skew) * SECOND), stamp
        times.append(ceiling := at if at < ceiling else ceiling - 1)
    times.reverse()
    return [after := at if at > after else after + 1 for at in times]
