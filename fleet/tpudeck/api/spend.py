"""Questions about money: `Fleet.spend`."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from tpudeck.errors import CloudError
from tpudeck.logs.metrics import RunMetrics
from tpudeck.model import accelerators
from tpudeck.model.runs import Run
from tpudeck.model.slices import SliceSpec
from tpudeck.model.spend import (
    Amount,
    Cost,
    Grouping,
    Line,
    Offer,
    Period,
    Quote,
    RunCost,
    RunUsage,
    Statement,
)
from tpudeck.services import Services
from tpudeck.spend import (
    alerts,
    backfill,
    breakdown,
    days,
    ledger,
    offers,
    owners,
    statement,
    stays,
    team,
    terms_file,
)
from tpudeck.spend.balance import Balance, Books
from tpudeck.spend.meter import cost_of
from tpudeck.spend.runs import total
from tpudeck.spend.terms import Kind

_RUNS_CACHED = 16
_ASKED = "asked about a grant"


class Spend:
    def __init__(self, services: Services, zone: str | None) -> None:
        self._services, self._zone = services, zone
        self._books = Books(services, zone)
        self._steps: dict[str, RunMetrics] = {}  # the last used is last
        self._doubts: list[str] = []
        self.terms_path = services.settings.home / terms_file.NAME

    async def update(self) -> None:
        """Bring the ledger up to date with the cloud, today's prices and the team's ledgers."""
        terms_file.read(self.terms_path)
        services, outages = self._services, []
        for project in (projects := services.settings.require_projects()):
            try:
                await services.inventory.refresh(project)  # first, as it fails faster
                if await services.prices.refresh():
                    await services.inventory.refresh(project)  # so that the ledger learns them
            except CloudError as error:
                outages.append(f"The slices of {project} are taken to be as last seen. {error}")
                if len(outages) == len(projects) and not await services.database.read(
                    ledger.is_used
                ):
                    raise
        self._doubts = [*outages, *await team.read(services, projects)]
        await backfill.review(services, projects)
        await owners.fetch_endings(services, projects)
        self._doubts += await team.share(services, projects)

    async def cost(self, name: str | None = None) -> Cost:
        await self.update()
        return (await self.statement("all", name=name)).cost

    async def statement(
        self, period: Period = "month", by: Grouping = "slice", name: str | None = None
    ) -> Statement:
        """From the ledger as it stands: the cloud is not asked."""
        services, prices = self._services, self._services.prices
        await prices.load()
        projects = services.settings.require_projects()
        balance = daily = await self._books.balance(period, projects, name)
        if period not in ("month", "all"):
            daily = await self._books.balance("month", projects, name)
        of_runs = await statement.by_run(services, balance) if by == "run" else []
        of_owners = await owners.by_owner(services, balance) if by == "owner" else []

        def lay_out() -> Statement:
            cost = cost_of(services, balance, daily)
            present = cost_of(services, daily, daily) if period == "last-month" else cost
            series = tuple(statement.series(balance, hourly=period == "today"))
            lines: Iterable[Line] = {
                "slice": statement.by_slice(cost.items),
                "run": of_runs,
                "owner": of_owners,
                "project": statement.by_project(balance),
                "day": (Line(day, {}, amount) for day, amount in series),
            }[by]
            if by != "day":
                lines = sorted(lines, key=lambda line: -(line.amount.usd or Decimal(0)))
            pressing = [prices.terms_problem, *([] if name else alerts.pressing(cost, daily))]
            notes = [prices.notice, *self._doubts]
            return Statement(
                *(period, by, cost, present, tuple(lines), statement.whole(balance).amount()),
                *(daily.projected(), series, tuple(statement.forecast(balance, period))),
                *(tuple(filter(None, pressing)), tuple(filter(None, notes)), _grants(daily)),
            )

        return await asyncio.to_thread(lay_out)

    async def usage(self, runs: Sequence[Run]) -> dict[str, RunUsage]:
        """Return each run's cost and ending, by its id. The cloud is not asked."""
        services = self._services
        await services.prices.load()
        launches = [launch for run in runs for launch in run.launches]
        read = await stays.read(services.database, await services.runs.all(), launches, days.now())
        by_launch, usage = {each.launch.id: each for each in read}, {}
        for run in runs:
            billed = [part for launch in run.launches for part in by_launch[launch.id].billed]
            amount = total(services.prices.tariff, billed).amount()
            if not billed and any(launch.status.attempt for launch in run.launches):
                amount = Amount(usd=None, payable_usd=None)  # it ran, but nobody saw its slice
            usage[run.id] = RunUsage(amount, by_launch[run.latest.id].ended)
        return usage

    async def run_cost(self, run: str, ask_workers: bool = False) -> RunCost:
        """By the run's id. Its steps are those copied so far, unless the workers are asked."""
        services = self._services
        record = await services.runs.get(run, fresh=False)
        steps = self._steps.pop(run, None) or RunMetrics(services.archive, record)
        self._steps = dict([*self._steps.items(), (run, steps)][-_RUNS_CACHED:])
        return await breakdown.run_cost(services, record, steps, ask_workers)

    async def latest_run(
        self, name: str, project: str | None = None, zone: str | None = None
    ) -> str | None:
        """The id of the last run on a slice of this name, which may since have left the zone."""
        wanted, zone = (
            (project or self._services.settings.require_project(), name),
            zone or self._zone,
        )
        for record in reversed(await self._services.runs.all()):
            if (record.ref.project, record.ref.name) == wanted and zone in (
                None,
                *record.slice.zones,
            ):
                return record.id
        return None

    async def run_of(self, line: Line) -> str | None:
        """The id of the run that a statement's line is about, or of its slice's latest."""
        if "zone" in line.about:
            return await self.latest_run(line.name, line.about["project"], line.about["zone"])
        return line.about.get("run") or None

    async def quote(self, spec: SliceSpec) -> list[Quote]:
        """One for each of the spec's zones, at stored prices: the catalogue is not waited for."""
        settings, prices = self._services.settings, self._services.prices
        accelerator = accelerators.several(spec.slices, spec.wanted.name)
        await prices.load()

        def in_zone(zone: str) -> Quote:
            kind = Kind(settings.require_project(), zone, accelerator, spec.pricing)
            rate, payable = prices.charge(kind)
            warnings = prices.terms_problem, *prices.tariff.terms.warnings(kind, prices.today)
            return Quote(zone, rate, tuple(filter(None, warnings)), payable)

        return [in_zone(zone) for zone in spec.zones or filter(None, [settings.zone])]

    async def offers(self, accelerator: str) -> list[Offer]:
        """For a TPU type or a GPU machine type, the cheapest first."""
        name, prices = offers.recognise(accelerator), self._services.prices
        terms_file.read(self.terms_path)
        await prices.refresh()
        return offers.compare(prices, name, self._services.settings.project or "", self._zone)

    @property
    def price_notice(self) -> str | None:
        """Says so if the prices in use are not the catalogue's of today."""
        return self._services.prices.notice

    async def should_ask_about_grant(self) -> bool:
        """True once, for someone who has declared none."""
        await self._services.prices.load()
        prices, database = self._services.prices, self._services.database
        asked = await database.read(lambda db: ledger.memo(db, _ASKED))
        if asked or prices.tariff.terms.discounted or prices.terms_problem:
            return False
        await team.remember(self._services, _ASKED, 1)
        return True

    def describe_grant(self, fields: Mapping[str, str]) -> str:
        """The fields are a grant's keys in spend.toml, with values as a person would type them."""
        return str(terms_file.typed_grant(fields))

    def declare_grant(self, fields: Mapping[str, str]) -> None:
        """Add one to spend.toml."""
        terms_file.add_grant(self.terms_path, fields)


def _grants(balance: Balance) -> tuple[str, ...]:
    today = balance.tariff.calendar.day(balance.now)[0]
    return tuple(
        f"{'Expired grant' if (grant.ends or today) < today else 'Grant'}: {grant}."
        for grant in balance.tariff.terms.grants
    )
