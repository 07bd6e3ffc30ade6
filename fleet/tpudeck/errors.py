"""The failures that tpudeck expects. Each says what happened, to what, and what to do next."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class TpudeckError(Exception):
    """The base of all of them."""


class InvalidInput(TpudeckError):
    """Something that the user typed or wrote cannot be right. Nothing was changed."""


class NotFound(TpudeckError):
    """There is no such slice or run."""


class Conflict(TpudeckError):
    """The slice or the run is not in a state that allows this."""


class Exists(Conflict):
    """A slice that had to be new is there already."""


class DiskFull(TpudeckError):
    """This machine has no room for something that must be stored."""


class CloudError(TpudeckError):
    """Google Cloud refused, or did not answer."""


class CloudUnavailable(CloudError):
    """No usable answer came. A change that was being asked for may have happened all the same."""


class RateLimited(CloudUnavailable):
    """The request was turned away for coming too soon, and so had no effect."""


class AuthError(CloudError):
    """Credentials are missing or expired, or lack a permission."""


class NoCapacity(CloudError):
    """The zone has none of these accelerators free."""


class QuotaExceeded(CloudError):
    """The project may not have any more."""


class ZoneRefused(CloudError):
    """The zone does not take this type from this project, however much room it has."""


class TooSoon(CloudError):
    """Google cannot delete the slice until it has finished provisioning or suspending it."""


class Cancelled(CloudError):
    """Someone cancelled the operation, or deleted what it was working on."""


class HostError(TpudeckError):
    """A worker could not be reached, or could not do what was asked."""


class RunFailed(TpudeckError):
    """The run ended before its command had started on every worker."""


class CrossRegion(Conflict):
    """A launch needs `cross_region`. Nothing was changed."""

    def __init__(self, mismatches: Sequence[str]) -> None:
        super().__init__(
            f"{' '.join(mismatches)} Every byte between regions is billed. Use a bucket in the"
            " slice's region, or add --cross-region to accept that."
        )
        self.mismatches = list(mismatches)


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.5) -> str:
    """Return a sentence, led by a space, that offers the nearest choice; or else nothing."""
    nearest = get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]}?" if nearest else ""
