"""Keep the ledger level with the team's, and the total that snapshots show level with it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from sqlite3 import Connection

from tpudeck.agents.log_copy import catch_up
from tpudeck.concurrency import cancel
from tpudeck.errors import TpudeckError
from tpudeck.model.runs import RunRecord
from tpudeck.model.spend import Cost
from tpudeck.services import Services
from tpudeck.spend import backfill, ledger, statement, team
from tpudeck.spend.period import PeriodReader

_CHECK_EVERY = 60.0
_PATIENCE = 0.3
_SLICES_A_SECOND = 200  # a larger fleet's totals are worked out again less often


async def sync_ledger(services: Services, outages: bool = True) -> tuple[list[str], list[str]]:
    """Take up the team's ledgers and what runs' timelines prove, and share ours.

    Returns what went wrong in reading, and in sharing.
    """
    database, runs = services.database, services.runs
    projects = services.settings.require_projects()

    async def copy_timeline(record: RunRecord) -> bool:
        return not await catch_up(services, record, over_ssh=False, last=1)

    unread = await team.read(database, runs, projects, outages)
    for project in projects:
        slices = [known.slice for known in (await services.inventory.remembered(project)).known]
        await backfill.review(database, services.prices, runs, project, slices, copy_timeline)
    return unread, await team.share_ledger(database, runs, services.settings, projects)


class CostMonitor:
    def __init__(self, services: Services, zone: str | None) -> None:
        self._services = services
        self._reader = PeriodReader(services.database, services.prices, zone)
        self._cost = Cost(pending=True)
        self._alerts: list[str] = []
        self._unread: list[str] = []
        self._looked = asyncio.Event()
        self._read_from: object = None
        self._good_until = 0.0
        self._patience: float | None = None
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """Read the ledger again, after a look at the cloud.

        New terms mean adding all of it up again. Beside `keep_priced`, that is not waited for.
        """
        self._looked.set()
        if self._patience is None:
            return await self._read()
        if self._reading and self._reading.done():
            finished, self._reading = self._reading, None
            finished.result()
        self._reading = self._reading or asyncio.create_task(self._read())
        await asyncio.wait([self._reading], timeout=self._patience)
        return None

    def cost(self) -> Cost:
        """As of the last refresh."""
        return self._cost

    @property
    def problems(self) -> list[str]:
        """Only those that need action. `PriceBook.notice` says where the prices are from."""
        return list(
            filter(None, [self._services.prices.terms_problem, *self._alerts, *self._unread[:1]])
        )

    async def keep_priced(self, repriced: Callable[[], None]) -> None:
        """Take up new prices, and exchange ledgers with the team, until cancelled."""
        services, self._patience = self._services, _PATIENCE
        try:
            while True:
                with contextlib.suppress(TpudeckError):  # a bad database shows through the listing
                    if await services.prices.refresh_apart(wait=True):
                        repriced()
                    await self._looked.wait()
                    self._unread, _ = await sync_ledger(services, outages=False)
                await asyncio.sleep(_CHECK_EVERY)
        finally:
            self._patience = None
            await cancel(*filter(None, [self._reading]))

    async def _read(self) -> None:
        services, prices = self._services, self._services.prices
        await prices.load()
        state = await services.database.read(_outline), prices.tariff, prices.tabled
        if state == self._read_from and time.monotonic() < self._good_until:
            return
        spend = await self._reader.read("all", services.settings.require_projects())
        self._cost = await asyncio.to_thread(spend.cost, spend)
        self._alerts, self._read_from = statement.alerts(self._cost, spend), state
        self._good_until = time.monotonic() + len(self._cost.items) / _SLICES_A_SECOND


def _outline(db: Connection) -> object:
    """Return a value that changes with anything in the ledger but the passing of time."""
    sql = "SELECT count(*), total(start), total(rate), total(tabled) FROM running"
    return ledger.marks(db), db.execute(sql).fetchone()
