"""What is known of a project's slices, and what is to be said of the providers that failed."""

from collections.abc import Iterable
from dataclasses import dataclass

from tpudeck.errors import AuthError, CloudError
from tpudeck.model.slices import Slice


@dataclass(frozen=True)
class Known:
    slice: Slice
    stale_since: float | None = None


@dataclass(frozen=True)
class Failure:
    provider: str
    title: str
    error: CloudError
    quiet: bool  # it is off or forbidden, and none of its slices has ever been seen

    @classmethod
    def of(cls, provider: str, title: str, error: CloudError, had_slices: bool) -> "Failure":
        return cls(provider, title, error, isinstance(error, AuthError) and not had_slices)


@dataclass(frozen=True)
class SliceListing:
    known: tuple[Known, ...] = ()
    unreachable: frozenset[str] = frozenset()
    answered: frozenset[str] = frozenset()  # providers
    failures: tuple[Failure, ...] = ()
    remarks: tuple[str, ...] = ()  # from providers that answered in part

    @property
    def outage(self) -> CloudError | None:
        """Set if there is nothing fresh to show, and that may not be for want of slices."""
        loud = [each.error for each in self.failures if not (each.quiet and self.answered)]
        fresh = any(known.stale_since is None for known in self.known)
        return loud[0] if loud and not fresh else None

    @property
    def doubt(self) -> CloudError | None:
        """Why a slice that is not here may exist all the same."""
        return self.outage or next((f.error for f in self.failures if not f.quiet), None)

    @property
    def problems(self) -> list[str]:
        if outage := self.outage:
            return [str(outage)]
        found = [str(each.error) for each in self.failures if not each.quiet]
        if zones := ", ".join(sorted(self.unreachable)):
            found.append(f"No answer from {zones}: slices there are shown as last seen.")
        return found

    @property
    def notices(self) -> list[str]:
        quiet = [each for each in self.failures if each.quiet and not self.outage]
        return [*(f"Not looking at {each.title}. {each.error}" for each in quiet), *self.remarks]


def together(listings: Iterable[SliceListing]) -> SliceListing:
    listings = list(listings)
    return SliceListing(
        tuple(known for each in listings for known in each.known),
        frozenset(zone for each in listings for zone in each.unreachable),
        frozenset(name for each in listings for name in each.answered),
        tuple(failure for each in listings for failure in each.failures),
        tuple(remark for each in listings for remark in each.remarks),
    )
