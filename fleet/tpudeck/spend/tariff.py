"""Turn intervals of time into money, under one set of terms. Sums are exact whole numbers."""

from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import cache

from msgspec import Struct

from tpudeck.model.spend import Amount
from tpudeck.spend.days import FOREVER, HOUR, Calendar, Span
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, Interval
from tpudeck.spend.terms import Kind, Terms

_NANOS = 10**9  # the catalogue's own precision
_DOLLAR = Decimal(_NANOS * HOUR)


class Subtotal(Struct, array_like=True, gc=False, eq=False):
    """Times are in milliseconds, and money in nanodollars an hour times milliseconds."""

    time: int = 0
    value: int = 0
    payable: int = 0
    unpriced: int = 0  # the time whose value is unknown
    unknown_payable: int = 0  # the time for which what is payable is unknown
    estimated: int = 0  # the part of the value that nobody observed
    possible: int = 0  # not in the value: what may have been billed, at most

    def add(self, other: "Subtotal", times: int = 1) -> None:
        self.time += other.time * times
        self.value += other.value * times
        self.payable += other.payable * times
        self.unpriced += other.unpriced * times
        self.unknown_payable += other.unknown_payable * times
        self.estimated += other.estimated * times
        self.possible += other.possible * times

    def amount(self) -> Amount:
        return Amount(
            self.time / HOUR,
            None if self.unpriced and not self.value else self.value / _DOLLAR,
            None if self.unknown_payable and not self.payable else self.payable / _DOLLAR,
            self.estimated / _DOLLAR,
            self.possible / _DOLLAR,
            self.unpriced / HOUR,
        )


def added(parts: Iterable[Subtotal]) -> Subtotal:
    whole = Subtotal()
    for part in parts:
        whole.add(part)
    return whole


@cache
def _price(rate: Decimal | None, payable: Decimal | None, basis: int) -> Subtotal:
    """Return what a millisecond costs. Equal prices are one object, so sums are keyed by it."""
    value, due = (round((each or 0) * _NANOS) for each in (rate, payable))
    if basis == POSSIBLE:
        return Subtotal(possible=value)
    return Subtotal(1, value, due, rate is None, payable is None, value * (basis == ESTIMATED))


class Tariff:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.calendar = terms, Calendar(terms.time_zone)
        self.charge = cache(terms.charge)
        self._price = cache(self._price_on)
        clauses = terms.rates, terms.grants, terms.reservations
        self.identity = repr((clauses, self.calendar.name))  # equal ones give equal sums

    def pieces(
        self, interval: Interval, span: Span, hourly: bool = False
    ) -> Iterator[tuple[int, Subtotal, int]]:
        """Yield each day or hour of it within the span: its start, the price, and the length."""
        at, end = max(interval.start, span[0]), min(interval.end, span[1])
        while at < end:
            day, start, stop = self.calendar.day(at)
            if hourly:
                start = at - (at - start) % HOUR
                stop = min(stop, start + HOUR)
            price = self._price(interval[:4], interval.rate, interval.basis, day)
            yield start, price, (stop if stop < end else end) - at
            at = stop

    def total(self, intervals: Iterable[Interval], span: Span = (0, FOREVER)) -> Subtotal:
        subtotal = Subtotal()
        for interval in intervals:
            for _, price, length in self.pieces(interval, span):
                subtotal.add(price, length)
        return subtotal

    def _price_on(
        self, kind: tuple[str, str, str, str], listed: str | None, basis: int, day: date
    ) -> Subtotal:
        rate, payable = self.terms.charge(Kind(*kind), Decimal(listed) if listed else None, day)
        return _price(rate, payable, basis)
