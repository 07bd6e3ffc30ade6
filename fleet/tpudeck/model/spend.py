"""What slices cost, and have cost. Money is in USD, and None is an amount that is unknown."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Literal

from msgspec import Struct

Period = Literal["today", "month", "last-month", "all"]
Grouping = Literal["slice", "run", "owner", "project", "day"]
_NOTHING = Decimal(0)


class Amount(Struct, frozen=True):
    """What some billed time came to."""

    hours: float = 0.0
    usd: Decimal | None = _NOTHING  # at list prices, or the user's own
    payable_usd: Decimal | None = _NOTHING  # after grants and reservations
    estimated_usd: Decimal = _NOTHING  # the part of `usd` for time that nobody observed
    possible_usd: Decimal = _NOTHING  # the most that may be missing, for slices that ended unseen
    unpriced_hours: float = 0.0  # those that `usd` leaves out


class CostItem(Struct, frozen=True):
    """One slice, across its incarnations. The fields that an Amount has too mean the same."""

    name: str
    zone: str
    accelerator: str
    pricing: str
    hours: float
    usd: Decimal | None
    usd_per_hour: Decimal | None  # what it is billed now, so 0 unless it is ready
    project: str = ""
    owner: str = ""
    payable_usd: Decimal | None = None
    payable_per_hour: Decimal | None = None
    estimated_usd: Decimal = _NOTHING
    possible_usd: Decimal = _NOTHING
    unpriced_hours: float = 0.0


class Coverage(Struct, frozen=True):
    """Whose looks at the cloud a total rests on, besides this machine's."""

    other_machines: int = 0  # that keep their ledgers in a bucket which this one reads
    keeper: bool = False  # a deployed one watched for some of the period

    @property
    def shared(self) -> bool:
        return bool(self.other_machines or self.keeper)

    def __str__(self) -> str:
        who = ["this machine"]
        if others := self.other_machines:
            who.append("1 other" if others == 1 else f"{others} others")
        if self.keeper:
            who.append("a deployed keeper")
        listed = f"{', '.join(who[:-1])} or {who[-1]}" if self.shared else who[0]
        return f"slices seen by {listed}"


class Cost(Struct, frozen=True, dict=True):
    """An estimate. Totals leave out unknown prices, and are None if all are."""

    items: tuple[CostItem, ...] = ()
    today: Amount = Amount()
    month: Amount = Amount()
    daily_budget: Decimal | None = None
    discounted: bool = False  # a grant or a reservation is declared
    tabled: bool = False  # the dated table is standing in for the catalogue
    pending: bool = False  # a long ledger is still being added up, so nothing here is known yet
    coverage: Coverage = Coverage()

    @cached_property
    def usd(self) -> Decimal | None:
        return total(item.usd for item in self.items)

    @cached_property
    def usd_per_hour(self) -> Decimal | None:
        return total(item.usd_per_hour for item in self.items)

    @cached_property
    def payable_usd(self) -> Decimal | None:
        return total(item.payable_usd for item in self.items)

    @cached_property
    def payable_per_hour(self) -> Decimal | None:
        return total(item.payable_per_hour for item in self.items)

    @cached_property
    def unpriced(self) -> int:
        return sum(item.usd is None or item.unpriced_hours > 0 for item in self.items)

    @cached_property
    def burns_unpriced(self) -> bool:
        return any(item.usd_per_hour is None for item in self.items)

    @property
    def over_budget(self) -> bool:
        return self.daily_budget is not None and (self.today.payable_usd or 0) > self.daily_budget


def total(amounts: Iterable[Decimal | None]) -> Decimal | None:
    every = list(amounts)
    known = sum(filter(None, every), _NOTHING)
    return None if not known and any(amount is None for amount in every) else known


class Line(Struct, frozen=True):
    """One row of a statement."""

    name: str
    about: dict[str, str]  # what else tells it from the others, by column
    amount: Amount
    usd_per_hour: Decimal | None = _NOTHING


class Statement(Struct, frozen=True):
    period: Period
    by: Grouping
    cost: Cost  # its items cover the period
    present: Cost  # the same, unless the period is over: this has the burn rate
    lines: tuple[Line, ...]  # the dearest first; days are in order
    total: Amount
    projected: Amount  # this month, if what is ready now stays so
    series: tuple[tuple[str, Amount], ...]  # by day, or for today by hour, in ISO 8601; no gaps
    forecast: tuple[tuple[str, Amount], ...] = ()  # the rest of today or of this month, likewise
    alerts: tuple[str, ...] = ()  # what needs action
    notes: tuple[str, ...] = ()  # why it may be out of date
    grants: tuple[str, ...] = ()  # each in words


class RunUsage(Struct, frozen=True):
    """What a run's stays on slices have cost."""

    amount: Amount
    ended: float | None  # by its events; None while it is live


class RunCost(Struct, frozen=True):
    """Where a run's money went, at list prices or the user's own."""

    run: str  # its id
    name: str
    total: Amount
    parts: dict[str, Amount]  # training, setup, redone and idle; empty if no step can be read
    steps_left: int | None = None  # None unless it is live and its log says where it ends
    seconds_to_finish: float | None = None  # at its present pace
    usd_to_finish: Decimal | None = None

    @property
    def goodput(self) -> float | None:
        """The percentage that bought steps which were kept. Of its time, if prices are unknown."""
        if not self.parts or not self.total.hours:
            return None
        training = self.parts["training"]
        if self.total.usd and training.usd is not None and not self.total.unpriced_hours:
            return float(100 * training.usd / self.total.usd)
        return 100 * training.hours / self.total.hours


class Quote(Struct, frozen=True):
    """What a slice that does not exist yet would cost in one zone."""

    zone: str
    usd_per_hour: Decimal | None
    warnings: tuple[str, ...] = ()
    payable_per_hour: Decimal | None = None


class Offer(Struct, frozen=True):
    """One way to have an accelerator."""

    region: str
    zones: tuple[str, ...]  # those that are documented to have it, or that spend.toml names
    pricing: str
    usd_per_hour: Decimal | None
    payable_per_hour: Decimal | None
