"""Turn stretches of time into money, under one set of terms. Sums are exact whole numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache

from msgspec import Struct

from tpudeck.model.spend import Amount
from tpudeck.spend.days import HOUR, Calendar, Span
from tpudeck.spend.intervals import ESTIMATED, POSSIBLE, Stretch
from tpudeck.spend.terms import Kind, Terms

_NANOS = 10**9  # the catalogue's own precision
_DOLLAR = Decimal(_NANOS * HOUR)


class Tally(Struct, array_like=True, gc=False):
    """Times are in milliseconds, and money in nanodollars an hour times milliseconds."""

    time: int = 0
    value: int = 0
    payable: int = 0
    unpriced: int = 0  # the time whose value is unknown
    unknown_payable: int = 0  # the time for which what is payable is unknown
    estimated: int = 0  # the part of the value that nobody observed
    possible: int = 0  # not in the value: what may have been billed, at most

    def add(self, other: "Tally", times: int = 1) -> None:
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
            None if self.unpriced and not self.value else usd(self.value),
            None if self.unknown_payable and not self.payable else usd(self.payable),
            usd(self.estimated),
            usd(self.possible),
            self.unpriced / HOUR,
        )


def usd(money: int) -> Decimal:
    return money / _DOLLAR


@dataclass(frozen=True, eq=False)
class Price:
    """There is one object for each, so they are compared by identity."""

    millisecond: Tally


@cache
def _price(rate: Decimal | None, payable: Decimal | None, basis: int) -> Price:
    value, due = (round((each or 0) * _NANOS) for each in (rate, payable))
    if basis == POSSIBLE:
        return Price(Tally(possible=value))
    return Price(Tally(1, value, due, rate is None, payable is None, value * (basis == ESTIMATED)))


class Tariff:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.calendar = terms, Calendar(terms.time_zone)
        self.charge = cache(terms.charge)
        self._price = cache(self._price_on)
        clauses = terms.rates, terms.grants, terms.reservations
        self.identity = repr((clauses, self.calendar.name))  # equal ones give equal sums

    def pieces(
        self, stretch: Stretch, span: Span, hourly: bool = False
    ) -> Iterator[tuple[int, Price, int]]:
        """Within the span, by day or hour: its start, the price, and the length."""
        at, end = max(stretch.start, span[0]), min(stretch.end, span[1])
        while at < end:
            day, start, stop = self.calendar.day(at)
            if hourly:
                start = at - (at - start) % HOUR
                stop = min(stop, start + HOUR)
            price = self._price(stretch[:4], stretch.rate, stretch.basis, day)
            yield start, price, (stop if stop < end else end) - at
            at = stop

    def add(self, tally: Tally, stretch: Stretch, span: Span) -> None:
        for _, price, length in self.pieces(stretch, span):
            tally.add(price.millisecond, length)

    def _price_on(
        self, kind: tuple[str, str, str, str], listed: str | None, basis: int, day: date
    ) -> Price:
        rate, payable = self.terms.charge(Kind(*kind), Decimal(listed) if listed else None, day)
        return _price(rate, payable, basis)
