"""Intervals of billed time, and how two records of one incarnation become one. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from tpudeck.model.slices import FIRST_SOURCE
from tpudeck.spend.days import Span

# How an interval is known, from the weakest. A possible one is reported, and never charged.
POSSIBLE, ESTIMATED, SEEN = range(3)
UNWATCHED = 180_000  # two looks further apart than this leave the time between them unobserved

# The source that a deployed keeper's `watched` spans vouch for, in state.db and in buckets. It has
# no kubeconfig, and may not be allowed to list VMs.
WATCHED_SOURCE = FIRST_SOURCE

Key = tuple[str, str, str, str]  # of an incarnation: project, name, zone and its own id


class Interval(NamedTuple):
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
    def key(self) -> Key:
        return self.project, self.name, self.zone, self.incarnation

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def keepers_watch(self) -> bool:
        return self.source == WATCHED_SOURCE

    def during(self, start: int, end: int, basis: int | None = None) -> "Interval":
        return Interval(*self[:10], self.basis if basis is None else basis, start, end, self.source)


def within(intervals: Iterable[Interval], span: Span) -> list[Interval]:
    """Return the parts of them that fall in the span."""
    cut = (each.during(max(each.start, span[0]), min(each.end, span[1])) for each in intervals)
    return [each for each in cut if each.start < each.end]


def without(interval: Interval, spans: Iterable[Span]) -> list[Interval]:
    parts, at = [], interval.start
    for start, end in sorted(spans):
        if start < end:
            parts.append((at, min(start, interval.end)))
            at = max(at, end)
    return [interval.during(a, b) for a, b in (*parts, (at, interval.end)) if a < b]


def overlay(intervals: Iterable[Interval]) -> list[Interval]:
    """Give each moment of an incarnation to its best known interval, alike on every machine."""

    def doubt(s: Interval) -> tuple[bool, bool, int, int, str, str]:
        return s.basis == POSSIBLE, not s.rate, -s.basis, s.tabled, s.rate or "", s.owner

    laid: list[Interval] = []
    for interval in sorted(intervals, key=doubt):
        laid += without(interval, (other.span for other in laid))
    joined: list[Interval] = []
    for interval in sorted(laid, key=lambda interval: interval.start):
        if joined and joined[-1].end == interval.start and joined[-1][:11] == interval[:11]:
            interval = interval.during(joined.pop().start, interval.end)
        joined.append(interval)
    return joined
