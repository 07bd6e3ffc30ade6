"""Several providers behind one inventory and one ledger."""

import asyncio
import sqlite3
from contextlib import aclosing
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from tests.library.values import REF, SLICE
from tests.spend.world import HOUR, START
from tpudeck import AuthError, CloudUnavailable, InvalidInput, NotFound, store
from tpudeck.cloud.provider import Listing
from tpudeck.cloud.providers import Providers
from tpudeck.overview import fleet_snapshot
from tpudeck.overview.stream import SnapshotStream
from tpudeck.runs import lookup


class Other:
    """A second provider, which answers with whatever it is given."""

    name, title = "other", "the other cloud"

    def __init__(self, answer):
        self.answer = answer

    async def list_slices(self, project):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer or await asyncio.Future()


def theirs(source="other", name="box"):
    ref = replace(REF, source=source, name=name)
    return replace(SLICE, ref=ref, provider="other", incarnation=source, created=START)


async def with_both(world, answer):
    laptop, other = await world.machine(), Other(answer)
    services = laptop.services
    services.providers = services.inventory._providers = Providers([world, other])
    return laptop, services, other


async def test_one_that_is_off_costs_a_notice_and_one_that_fails_hides_nothing(world):
    world.create()
    _, services, other = await with_both(world, AuthError("The API is off."))
    seen = await fleet_snapshot.take(services, None)
    assert [view.name for view in seen.slices] == ["box"]
    assert (seen.problems, seen.notices) == (
        (),
        ("Not looking at the other cloud. The API is off.",),
    )
    with pytest.raises(NotFound, match="Not looking at the other cloud"):
        await lookup.find(services, "lab", "vm", None)

    other.answer = CloudUnavailable("It did not answer.")
    with pytest.raises(CloudUnavailable):  # a failed query is never absence
        await lookup.find(services, "lab", "vm", None)

    other.answer = Listing((theirs(name="vm"),))
    await fleet_snapshot.take(services, None)
    other.answer = AuthError("Your role is gone.")
    seen = await fleet_snapshot.take(services, None)
    assert [(v.name, v.stale_since) for v in seen.slices] == [("box", None), ("vm", START)]
    assert (seen.problems, seen.notices) == (("Your role is gone.",), ())


async def test_one_that_never_answers_holds_up_neither_the_cockpit_nor_a_command(
    world, monkeypatch
):
    monkeypatch.setattr("tpudeck.inventory.inventory._GRACE", 0.01)
    monkeypatch.setattr("tpudeck.inventory.inventory._GRACE_ONCE_FOUND", 0.01)
    world.create()
    _, services, _ = await with_both(world, None)
    assert (await lookup.find(services, "lab", "box", None)).stale_since is None
    assert (
        "No answer from the other cloud" in (await fleet_snapshot.take(services, None)).problems[0]
    )
    async with aclosing(SnapshotStream(services, None).snapshots()) as snapshots:
        async for snapshot in snapshots:
            if snapshot.listed:
                break
    assert [view.name for view in snapshot.slices] == ["box"]


async def test_namesakes_are_told_apart_and_each_is_charged(world):
    world.create()
    both = theirs("other/east"), theirs("other/west")
    laptop, services, other = await with_both(world, Listing(both))
    with pytest.raises(InvalidInput, match="other/east/box or other/west/box or tpu/box"):
        await lookup.find(services, "lab", "box", None)
    assert (await lookup.find(services, "lab", "other/west/box", None)).slice == both[1]
    await world.watch(HOUR, laptop)
    assert (await laptop.total()).usd == 3 * 16

    other.answer = Listing((), silent=frozenset({"other/west"}))
    stock = await services.inventory.refresh("lab")
    stale = {known.slice.ref.source: bool(known.stale_since) for known in stock.known}
    assert stale == {"tpu": False, "other/west": True}


async def test_what_was_stored_without_a_source_is_the_tpu_apis(world):
    (home := world.folder / "laptop").mkdir()
    old = sqlite3.connect(home / "state.db")
    for script in sorted(Path(store.__file__).with_name("migrations").glob("0[123]-*.sql")):
        old.executescript(script.read_text())
    stored = msgspec.to_builtins(world.create())
    del stored["ref"]["source"]
    row = "lab", REF.zone, "box", START, msgspec.json.encode(stored)
    old.execute("INSERT INTO slices VALUES (?, ?, ?, ?, ?)", row)
    stretch = f"'lab', '{REF.zone}', 'v6e-16', 'spot', 'box', '', '1', '', '16', 0, 2, ?, ?"
    hours = [int((START - back * HOUR) * 1000) for back in (2, 1, 0)]
    old.execute(f"INSERT INTO stretches VALUES (NULL, {stretch})", hours[:2])
    old.execute(f"INSERT INTO running VALUES ({stretch})", hours[1:])
    old.executescript("PRAGMA user_version = 3")
    old.close()

    laptop = await world.machine()
    (known,) = (await laptop.services.inventory.remembered("lab")).known
    assert known.slice.ref == REF
    await world.watch(HOUR, laptop)
    assert (await laptop.total()).usd == 3 * 16
