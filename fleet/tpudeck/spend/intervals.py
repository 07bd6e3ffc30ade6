"""Stretches of an incarnation's life, and how two accounts of it become one. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from tpudeck.model.slices import FIRST_SOURCE
from tpudeck.spend.days import Span

# How a stretch is known, from the weakest. A possible one is reported, and never charged.
POSSIBLE, ESTIMATED, SEEN = range(3)
UNWATCHED = 180_000  # two looks further apart than this leave the time between them unobserved

Life = tuple[str, str, str, str]  # project, name, zone and incarnation


class Stretch(NamedTuple):
    project: str
    zone: str
    accelerator: str
    pricing: str
    name: str
    owner: str
    incarnation: str
    lineage: str
    rate: str | None  # the list price, in USD an hour
    tabled: int  # 1 if that is the dated table's
    basis: int
    start: int
    end: int
    source: str = FIRST_SOURCE

    @property
    def kind(self) -> tuple[str, str, str, str]:
        return self[:4]

    @property
    def life(self) -> Life:
        """Names its incarnation."""
        return self.project, self.name, self.zone, self.incarnation

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def in_keepers_sight(self) -> bool:
        """A deployed keeper has no kubeconfig, and may not be allowed to list VMs."""
        return self.source == FIRST_SOURCE

    def during(self, start: int, end: int, basis: int | None = None) -> "Stretch":
        return Stretch(*self[:10], self.basis if basis is None else basis, start, end, self.source)


def without(stretch: Stretch, spans: Iterable[Span]) -> list[Stretch]:
    parts, at = [], stretch.start
    for start, end in sorted(spans):
        if start < end:
            parts.append((at, min(start, stretch.end)))
            at = max(at, end)
    return [stretch.during(a, b) for a, b in (*parts, (at, stretch.end)) if a < b]


def overlay(stretches: Iterable[Stretch]) -> list[Stretch]:
    """One incarnation's, with each moment left to the best known. Every machine chooses alike."""

    def doubt(s: Stretch) -> tuple[bool, bool, int, int, str, str]:
        return s.basis == POSSIBLE, not s.rate, -s.basis, s.tabled, s.rate or "", s.owner

    laid: list[Stretch] = []
    for stretch in sorted(stretches, key=doubt):
        laid += without(stretch, (other.span for other in laid))
    joined: list[Stretch] = []
    for stretch in sorted(laid, key=lambda stretch: stretch.start):
        if joined and joined[-1].end == stretch.start and joined[-1][:11] == stretch[:11]:
            stretch = stretch.during(joined.pop().start, stretch.end)
        joined.append(stretch)
    return joined
