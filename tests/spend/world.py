"""A cloud and a clock that a test sets by hand, with the real ledger behind them."""

import itertools
import time
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from tests.library.values import REF, SLICE
from tpudeck import Settings
from tpudeck.api.spend import Spend
from tpudeck.cloud.provider import Listing
from tpudeck.cloud.providers import Providers
from tpudeck.logs.archive import Source
from tpudeck.services import Services
from tpudeck.store.blobs import Folder
from tpudeck_agent.protocol.wire import Event

START = datetime(2027, 3, 10, 12, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY = 60, 3600, 86400
BUCKET = "gs://lab/tpudeck"
_FETCHES = itertools.count()


class Bucket(Folder):
    def listing(self, prefix, start=""):
        """A bucket has no folders, so it lists names at any depth."""
        paths = (path for path in (self._root / prefix).rglob("[!.]*") if path.is_file())
        names = (str(path.relative_to(self._root)) for path in paths)
        return {name: self._generation(name) for name in names if name >= start}


class World:
    name, title = "tpu", "the cloud"

    def __init__(self, folder, monkeypatch):
        self.folder, self.now = folder, START
        self.slices, self.unreachable, self.machines = {}, frozenset(), []
        self._made = 0
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr("tpudeck.clock._booted", None)  # another test's cloud may have set it
        monkeypatch.setattr("tpudeck.spend.catalogue.FRESH_SECONDS", 1e12)
        monkeypatch.setattr("tpudeck.store.runs.BucketBlobs", lambda *_: Bucket(folder / "bucket"))

    def create(self, name="box", zone=REF.zone, project=REF.project, **fields):
        """By default a spot v6e-16, which has 16 chips."""
        self._made += 1
        ref = replace(REF, name=name, zone=zone, project=project)
        fields = {"incarnation": str(self._made), "created": self.now, **fields}
        self.slices[name] = replace(SLICE, ref=ref, **fields)
        return self.slices[name]

    def set(self, name, state):
        self.slices[name] = replace(self.slices[name], state=state)

    async def watch(self, seconds, *machines):
        """Let time pass, with a look from each machine every minute."""
        for _ in range(seconds // MINUTE):
            self.now += MINUTE
            for machine in machines:
                await machine.look()

    async def machine(self, name="laptop", terms="", chip_hour="1", **settings):
        """A tpudeck process. Two of one name share their home."""
        home = self.folder / name
        home.mkdir(exist_ok=True)
        (home / "spend.toml").write_text(f'time_zone = "UTC"\n{terms}')
        self.machines.append(machine := Machine(self, Settings(home, REF.project, **settings)))
        if chip_hour:
            await machine.learn_price(chip_hour)
        return machine

    async def end(self):
        for machine in self.machines:
            await machine.services.close()

    async def list_slices(self, project):
        there = (s for s in self.slices.values() if s.ref.zone not in self.unreachable)
        return Listing(tuple(s for s in there if s.ref.project == project), self.unreachable)

    async def get(self, ref):
        return next((slice for slice in self.slices.values() if slice.ref == ref), None)


class Machine:
    def __init__(self, world, settings):
        self.services = Services(settings)
        self.services.inventory._providers, self._world = Providers([world]), world
        self.spend = Spend(self.services, None)
        self.stores = self.services.database, self.services.runs

    async def learn_price(self, chip_hour):
        """As if the catalogue had just been fetched."""
        rates = {
            f"v6e {pricing} {region}": Decimal(chip_hour) * times
            for pricing, times in (("spot", 1), ("on-demand", 2))
            for region in ("us-east5", "europe-west4")
        }
        fetched = self._world.now + next(_FETCHES) / 1000  # the clock may not have moved
        await self.services.database.query(
            "REPLACE INTO prices VALUES (1, ?, ?)", fetched, msgspec.json.encode(rates)
        )

    async def look(self):
        for project in self.services.settings.require_projects():
            await self.services.inventory.refresh(project)

    async def trained(self, run, steps, events):
        """Steps are (attempt, first, last, the minute of the first), and take a minute each.

        Events are (minute, kind, attempt).
        """
        archive = self.services.archive
        lines = [
            (START + (minute + step - first) * MINUTE, attempt, "stdout", f"step {step} | loss 2.5")
            for attempt, first, last, minute in steps
            for step in range(first, last + 1)
        ]
        await archive.add(Source(run, "disk", 0), [(n, *line) for n, line in enumerate(lines, 1)])
        for minute, kind, attempt in events:
            retried = kind == "failed" and (attempt + 1) in (each[0] for each in steps)
            text = "It hung. Restarting" if retried else ""
            event = Event(f"{minute}{kind}", kind, text, attempt, START + minute * MINUTE)
            await archive.add_event(run, event.id, event)

    async def total(self, period="all"):
        return (await self.spend.statement(period)).total
