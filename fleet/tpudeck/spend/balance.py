"""A period's spend as it stands now: its book, and the stretches that are still running."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from sqlite3 import Connection

from msgspec.structs import asdict

from tpudeck.model.spend import Amount, CostItem, Coverage, Period
from tpudeck.services import Services
from tpudeck.spend import coverage, days, ledger
from tpudeck.spend.days import Span
from tpudeck.spend.intervals import SEEN, Stretch
from tpudeck.spend.tariff import Tally, Tariff
from tpudeck.spend.terms import Charge, Kind
from tpudeck.spend.totals import Account, Book, Sums

_OFF = Charge(Decimal(0), Decimal(0))


@dataclass(frozen=True)
class Balance:
    tariff: Tariff
    span: Span
    now: int
    accounts: dict[Account, Tally]
    slots: dict[int, Tally]  # by the start of the day or the hour
    running: list[Stretch]
    coverage: Coverage = field(default_factory=Coverage)

    def charge(self, stretch: Stretch) -> Charge:
        listed = None if stretch.rate is None else Decimal(stretch.rate)
        return self.tariff.charge(
            Kind(*stretch.kind), listed, self.tariff.calendar.day(self.now)[0]
        )

    def within(self, period: Period) -> Tally:
        (start, end), tally = self.tariff.calendar.span(period, self.now), Tally()
        for at, each in self.slots.items():
            if start <= at < end:
                tally.add(each)
        return tally

    def ahead(self, period: Period) -> Sums:
        """The rest of it, if what is ready now stays so. A grant that expires on the way counts."""
        span = self.now, self.tariff.calendar.span(period, self.now)[1]
        sums = Sums(self.tariff, span, hourly=period == "today")
        for (kind, rate), times in Counter((s.kind, s.rate) for s in self.running).items():
            sums.add([Stretch(*kind, "", "", "", "", rate, 0, SEEN, *span)], times)
        return sums

    def projected(self) -> Amount:
        tally = self.within("month")
        for rest in self.ahead("month").accounts.values():
            tally.add(rest)
        return tally.amount()

    def items(self) -> tuple[CostItem, ...]:
        """One a slice. It is described as it runs now, or else as it was last entered."""
        live = {(s.name, s.zone, s.project): s for s in self.running}
        slices: defaultdict[tuple[str, str, str], Tally] = defaultdict(Tally)
        described = {}
        for account, tally in self.accounts.items():
            slices[key := (account[4], account[1], account[0])].add(tally)
            described[key] = account
        items = []
        for key in sorted(slices):
            project, zone, accelerator, pricing, name, owner = (live.get(key) or described[key])[:6]
            burn, spent = self.charge(live[key]) if key in live else _OFF, slices[key].amount()
            figures = asdict(spent)
            figures |= {"usd_per_hour": burn.rate, "payable_per_hour": burn.payable}
            if burn.rate is None and not spent.hours:
                figures["usd"] = None
            items.append(
                CostItem(name, zone, accelerator, pricing, project=project, owner=owner, **figures)
            )
        return tuple(items)


class Books:
    """Keeps each period's book open between readings."""

    def __init__(self, services: Services, zone: str | None) -> None:
        self._services, self._zone = services, zone
        self._open: dict[Period, Book] = {}

    async def balance(
        self, period: Period, projects: Iterable[str], name: str | None = None
    ) -> Balance:
        database, tariff, now = self._services.database, self._services.prices.tariff, days.now()
        span, wanted = tariff.calendar.span(period, now), tuple(projects)
        book = self._open.get(period)
        if not book or (book.tariff.identity, book.span) != (tariff.identity, span):
            book = self._open[period] = Book(tariff, period, span)

        def read(book: Book, db: Connection) -> Balance | None:
            db.execute("BEGIN")  # a stretch that closes meanwhile is then seen once, on one side
            with db:
                if not name and not book.catch_up(db):
                    return None
                running = [s for project in wanted for s in ledger.running(db, project, name)]
                named = [s for p in wanted if name for s in ledger.of_name(db, p, name, span, now)]
            book.store(db)
            rest = Sums(tariff, span, book.hourly)
            rest.add(named if name else ledger.until(running, now))
            joined = self._join([rest] if name else [book, rest], wanted, running, now)
            return replace(joined, coverage=coverage.of(db, wanted, span))

        while not (balance := await database.read(partial(read, book))):
            pass
        return balance

    def _join(
        self, parts: list[Sums], projects: tuple[str, ...], running: list[Stretch], now: int
    ) -> Balance:
        accounts: defaultdict[Account, Tally] = defaultdict(Tally)
        slots: defaultdict[int, Tally] = defaultdict(Tally)
        zone, last = self._zone, parts[-1]
        for sums in parts:
            for account, tally in sums.accounts.items():
                wanted = account[0] in projects and zone in (None, account[1])
                if wanted and (tally.time or tally.possible):
                    accounts[account].add(tally)
            for (project, its_zone, at), tally in sums.slots.items():
                if project in projects and zone in (None, its_zone):
                    slots[at].add(tally)
        current = last.span[0] <= now < last.span[1]
        running = [stretch for stretch in running if current and zone in (None, stretch.zone)]
        for stretch in running:
            accounts.setdefault(stretch[:6], Tally())
        return Balance(last.tariff, last.span, now, dict(accounts), dict(slots), running)
