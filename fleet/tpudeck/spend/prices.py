"""The prices in use: the catalogue's or else the dated table's, under the user's own terms."""

import sqlite3
from datetime import date
from decimal import Decimal
from pathlib import Path

from tpudeck.cloud.skus import Rates, machine_rate, tpu_rate
from tpudeck.errors import InvalidInput
from tpudeck.model import accelerators
from tpudeck.model.gpus import MACHINES
from tpudeck.model.slices import Slice, region_of
from tpudeck.spend import catalogue, days, list_prices, terms_file
from tpudeck.spend.tariff import Tariff
from tpudeck.spend.terms import Charge, Kind, Terms
from tpudeck.store.database import Database


def kind_of(slice: Slice) -> Kind:
    return Kind(slice.ref.project, slice.ref.zone, slice.hardware, slice.pricing)


class PriceBook:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._home: Path | None = None
        self._freshness = catalogue.Freshness()
        self._listed: dict[Kind, Decimal | None] = {}
        self._terms_version: object = None
        self.rates: Rates = list_prices.RATES
        self.tariff = Tariff(Terms())
        self.terms_problem: str | None = None

    def rate(self, slice: Slice) -> Decimal | None:
        """USD an hour while it is ready, at the list price or the user's own. None if unknown."""
        return self.charge(kind_of(slice)).rate

    def payable(self, slice: Slice) -> Decimal | None:
        """The same after grants and reservations."""
        return self.charge(kind_of(slice)).payable

    def charge(self, kind: Kind) -> Charge:
        return self.tariff.charge(kind, self.listed(kind), self.today)

    def listed(self, kind: Kind) -> Decimal | None:
        """Google's price. For a reserved slice, that of the same slice on demand."""
        if kind not in self._listed:
            pricing = "on-demand" if kind.pricing == "reserved" else kind.pricing
            where, rate = (pricing, region_of(kind.zone)), None
            count, name = accelerators.counted(kind.accelerator)
            if accelerator := accelerators.recognise(name):
                rate = tpu_rate(self.rates, accelerator, *where)
            elif machine := MACHINES.get(name):
                rate = machine_rate(self.rates, machine, *where)
            self._listed[kind] = None if rate is None else rate * count
        return self._listed[kind]

    @property
    def today(self) -> date:
        return self.tariff.calendar.day(days.now())[0]

    @property
    def tabled(self) -> bool:
        """Whether the dated table is standing in for the catalogue."""
        return self.rates is list_prices.RATES

    @property
    def notice(self) -> str | None:
        """Says so if these are not the catalogue's prices of today."""
        failure = self._freshness.failure
        if self.tabled:
            why = failure or "The catalogue has not been fetched yet."
            return f"Prices are from a table of {list_prices.DATE}. {why}"
        if self._freshness.stale and failure:
            return f"Prices are those of {date.fromtimestamp(self._freshness.fetched)}. {failure}"
        return None

    @property
    def problem(self) -> str | None:
        """What has gone wrong, as opposed to not having happened yet."""
        return self.terms_problem or (self.notice if self._freshness.failure else None)

    async def load(self) -> None:
        """Take up what is stored, however old, and spend.toml. The cloud is not asked."""
        freshness, rates, self._home = await self._database.read(self._stored)
        if rates is not None and freshness.fetched != self._freshness.fetched:
            self.rates, self._listed = rates, {}
        self._freshness = freshness
        self._read_terms(self._home / terms_file.NAME)

    async def refresh(self) -> bool:
        """Wait for today's prices. Returns whether they are new; a failure leaves the old ones."""
        await self.load()
        before = self.rates
        if self._home and self._freshness.stale:
            await catalogue.fetch(self._database, self._home)
            await self.load()
        return self.rates is not before

    async def refresh_apart(self, wait: bool = False) -> bool:
        """If prices are due, have another process fetch them. Returns whether new ones have come.

        Unless it is waited for, that process may outlive this one.
        """
        await self.load()
        before, home = self.rates, self._home
        if home and self._freshness.due:
            child = None if catalogue.is_being_fetched(home) else catalogue.fetch_apart(home)
            if wait:
                await catalogue.fetched(home, child)
                await self.load()
        return self.rates is not before

    def _stored(self, db: sqlite3.Connection) -> tuple[catalogue.Freshness, Rates | None, Path]:
        freshness = catalogue.freshness(db)
        new = freshness.fetched and freshness.fetched != self._freshness.fetched
        home = self._home or Path(db.execute("PRAGMA database_list").fetchone()[2]).parent
        return freshness, catalogue.rates(db) if new else None, home

    def _read_terms(self, path: Path) -> None:
        """A slip in the file must not stop a keeper or a deletion, so the last terms stay."""
        try:
            version = (stat := path.stat()).st_mtime_ns, stat.st_size
        except OSError:
            version = None
        if version != self._terms_version:
            self._terms_version, self.terms_problem = version, None
            try:
                self.tariff = Tariff(terms_file.read(path))
            except InvalidInput as error:
                self.terms_problem = str(error)
