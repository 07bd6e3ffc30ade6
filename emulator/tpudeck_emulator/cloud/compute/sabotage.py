"""A failure that a test has ordered for one method."""

import time
from dataclasses import dataclass

from tpudeck_emulator.cloud.status import ReasonError

REASONS = {400: "invalid", 403: "forbidden", 500: "internalError", 503: "backendError"}


@dataclass
class Sabotage:
    calls_left: float
    ends: float  # on the monotonic clock
    status: int
    in_operation: bool

    def strikes(self) -> bool:
        """Whether this call fails, which uses one up."""
        self.calls_left -= 1
        return self.calls_left >= 0 and time.monotonic() < self.ends

    def refusal(self, method: str) -> ReasonError:
        return ReasonError(self.status, REASONS[self.status], f"{method} failed, as was ordered.")
