"""How long a job has gone without progress, and what that means. No I/O."""

import math

from tpudeck_agent.protocol.wire import HOLDS_CHIPS, Assignment, Pace
from tpudeck_agent.steps.work import Evidence

QUIET_SECONDS = 10.0
CEILING_TIMEOUTS = 8
_STALL_SECONDS = 30.0
_RHYTHM_STEPS = 4  # the first few steps also compile, so they are no guide
_MEASURE_EVERY = 30.0
_ONE_STEP = "its one step so far does not show how long a step takes"


def ceiling(run: Assignment) -> float:
    """Return the longest that a job may go without progress, whatever signs of life it gives."""
    if not run.hang_timeout:
        return math.inf
    return run.hang_ceiling or CEILING_TIMEOUTS * run.hang_timeout


class Pacer:
    """Times a job's progress. `now` is a monotonic time, and `at` is when a line was printed."""

    def __init__(self, run: Assignment, longest_gap: float, now: float) -> None:
        self._timeout, self._ceiling = run.hang_timeout or math.inf, ceiling(run)
        self.longest_gap = longest_gap  # without progress, from the first step on
        self.steps = 0
        self.progressed_at = self._lived_at = self._measured_at = now
        self._doubt, self._ended = "", False
        self._logged_at = math.inf

    def step(self, at: float, now: float) -> None:
        self.take("progress", "", at, now)
        self.steps += 1

    def take(self, evidence: Evidence, doubt: str, at: float, now: float) -> None:
        """Record progress, or the sign of life named `doubt`. `at` is infinite if not printed."""
        if evidence == "progress" and now >= self.progressed_at:
            if self.steps and math.isfinite(gap := at - self._logged_at):
                self.longest_gap = max(self.longest_gap, round(gap, 1))
            self.progressed_at, self._logged_at = now, at
        if evidence and now >= self._lived_at:
            self._lived_at, self._doubt = now, doubt

    def end(self, now: float) -> None:
        self.take("progress", "", math.inf, now)
        self._measured_at, self._ended = math.inf, True

    def measured(self, now: float) -> None:
        self._measured_at = now

    @property
    def measure_every(self) -> float:
        return min(self._timeout / 4, _MEASURE_EVERY)

    def pace(self, now: float, holds_chips: bool) -> tuple[Pace, str]:
        """Return the pace and, if a job past its timeout is not called hung, the reason."""
        silence, gap = now - self.progressed_at, self.longest_gap
        limit = max(self._timeout, 3 * gap)
        if silence >= self._ceiling:
            return "hung", ""
        if silence >= limit and self._measured_at > self.progressed_at:
            if now - self._lived_at < limit:
                return "stalled", self._doubt
            if self.steps == 1 and not (gap or self._ended):
                return "stalled", _ONE_STEP
            return ("stalled", HOLDS_CHIPS) if holds_chips and not self.steps else ("hung", "")
        if not self.steps:
            return "unarmed", ""
        usual = _STALL_SECONDS if self.steps >= _RHYTHM_STEPS else math.inf
        if silence >= max(min(usual, self._timeout / 2), 2 * gap):
            return "stalled", ""
        return "quiet" if silence >= max(QUIET_SECONDS, 3 * gap) else "stepping", ""
