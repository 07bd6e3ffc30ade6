"""The ledger against a plain account of the truth, through whatever can happen around it."""

import asyncio
import tempfile
from fractions import Fraction
from itertools import pairwise, product
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.spend.test_runs import launch
from tests.spend.world import BUCKET, DAY, HOUR, World
from tpudeck.keeper.spend import SpendRecorder, upload_settings
from tpudeck.model.runs import runs_of
from tpudeck.spend import ledger, team
from tpudeck_agent.protocol.wire import Event

NAMES = st.sampled_from(["a", "b"])
PRICES = st.sampled_from(["0.54", "1.40", "6.430995"])
CHANGES = st.one_of(
    st.tuples(st.just("create"), NAMES),
    st.tuples(st.just("delete"), NAMES),
    st.tuples(st.sampled_from(["ready", "stopped", "preempted", "repairing"]), NAMES),
)
WAITS = st.tuples(st.just("wait"), st.sampled_from([1, 19, 60, 170, HOUR, 12 * HOUR, 25 * DAY]))
LOOKS = st.tuples(st.sampled_from(["look", "get", "restart", "read"]), st.integers(0, 1))
REPRICE = st.tuples(st.just("price"), PRICES)
CLOCK = st.tuples(st.just("wait"), st.sampled_from([-1, -170, -HOUR, -25 * DAY]))
PATIENT = settings(max_examples=50, deadline=None, derandomize=True, database=None)


def played(story):
    async def play():
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            patch.setattr("tpudeck.spend.totals._STORE_AFTER", 2)
            patch.setattr("tpudeck.spend.totals._BATCH", 3)
            patch.setattr("tpudeck.spend.ledger._VOIDS_KEPT", 3)
            world = World(Path(folder), patch)
            try:
                await story(world)
            finally:
                await world.end()

    asyncio.run(play())


async def act(world, watchers, what, which):
    match what:
        case "wait":
            world.now += which
        case "create":
            world.create(which)
        case "delete":
            world.slices.pop(which, None)
        case "price":
            await watchers[0].learn_price(which)
        case "look":
            await watchers[which].look()
        case "get":
            for slice in world.slices.values():
                await watchers[which].services.inventory.get(slice.ref)
        case "restart":
            home = watchers[which].services.settings
            watchers[which] = await world.machine(
                home.home.name, chip_hour=None, bucket=home.bucket
            )
        case "read":
            await watchers[which].total()
        case state if which in world.slices:
            world.set(which, state)


async def check_sound(machine):
    """No moment is in the ledger twice, and the stored sums equal a plain scan of its rows."""
    database = machine.services.database
    rows = await database.read(lambda db: [*ledger.select(db, "1").values()])
    rows += await database.read(lambda db: ledger.running(db, "lab"))
    assert all(row.start <= row.end for row in rows)
    for one, other in pairwise(sorted(rows, key=lambda row: (row.key, row.span))):
        assert one.key != other.key or one.end <= other.start
    statement = await machine.spend.statement("all")
    scanned = [await machine.spend.statement("all", name=name) for name in "ab"]
    assert statement.cost.items == tuple(item for each in scanned for item in each.cost.items)


def is_exactly(amount, truth):
    return abs(Fraction(amount) - truth) < Fraction(1, 10**18)


@PATIENT
@given(st.lists(st.one_of(CHANGES, WAITS, LOOKS, REPRICE), min_size=8, max_size=30))
def test_a_watched_fleet_is_charged_exactly_through_restarts_and_price_changes(steps):
    async def story(world):
        watchers = [await world.machine(), await world.machine(chip_hour=None)]
        truth, price = Fraction(0), Fraction(1)
        for turn, (what, which) in enumerate([("create", "a"), *steps]):
            if what == "wait":
                ready = sum(slice.state == "ready" for slice in world.slices.values())
                truth += ready * 16 * price * Fraction(which, HOUR)
            price = Fraction(which) if what == "price" else price
            await act(world, watchers, what, which)
            await watchers[turn % 2].look()
        for watcher in watchers:
            assert is_exactly((await watcher.total()).usd, truth)
            await check_sound(watcher)

    played(story)


@PATIENT
@given(st.lists(st.one_of(CHANGES, WAITS, CLOCK, LOOKS, LOOKS, REPRICE), min_size=8, max_size=40))
def test_nothing_is_counted_twice_whatever_the_clock_does_and_whoever_looks(steps):
    async def story(world):
        watchers = [await world.machine(), await world.machine(chip_hour=None)]
        for step in [("create", "a"), ("look", 0), *steps]:
            await act(world, watchers, *step)
        await check_sound(watchers[0])
        assert await watchers[0].total() == await watchers[1].total()

    played(story)


@PATIENT
@given(st.lists(st.one_of(WAITS, CLOCK, LOOKS), min_size=4, max_size=30))
def test_once_the_clock_is_right_a_slice_has_cost_its_age(steps):
    async def story(world):
        watchers = [await world.machine(), await world.machine(chip_hour=None)]
        born = world.create("a").created
        for step in steps:
            await act(world, watchers, *step)
            world.now = max(world.now, born)
        world.now = born + 3 * DAY + 7 * HOUR
        await watchers[0].look()
        assert (await watchers[1].total()).usd == 16 * 79

    played(story)


RUNS = st.tuples(st.sampled_from(["launch", "resume", "finished", "restarted"]), NAMES)


@PATIENT
@given(st.lists(st.one_of(CHANGES, WAITS, WAITS, LOOKS, RUNS, RUNS), min_size=12, max_size=40))
def test_runs_and_idle_time_add_up_to_the_statement(steps):
    async def story(world):
        laptop, latest = await world.machine(), {}
        world.create()
        for n, (what, which) in enumerate([("create", "a"), ("launch", "a"), ("look", 0), *steps]):
            if what in ("launch", "resume") and which in world.slices:
                resumed = latest["a"].run_id if what == "resume" else ""
                fields = {"slice": world.slices[which], "first_launch": resumed, "owner": which}
                latest[which] = await launch(world, laptop, f"run{n}", **fields)
            elif what in ("finished", "restarted") and which in latest:
                event = Event(str(n), what, "", 1, world.now)
                await laptop.services.archive.add_event(latest[which].id, event.id, event)
            elif what not in ("launch", "resume", "finished", "restarted"):
                await act(world, [laptop, laptop], what, which)
        for period, by in product(("all", "today", "last-month"), ("run", "owner")):
            statement = await laptop.spend.statement(period, by)
            for field in ("usd", "estimated_usd", "possible_usd"):
                parts = [Fraction(getattr(line.amount, field)) for line in statement.lines]
                assert min(parts, default=0) >= 0
                assert is_exactly(getattr(statement.total, field), sum(parts))
            assert sum(line.usd_per_hour for line in statement.lines) == statement.cost.usd_per_hour
        lines = [x for x in (await laptop.spend.statement("all", "run")).lines if x.about["run"]]
        listed = {line.about["run"]: line.amount.usd for line in lines}
        assert len(listed) == len(lines)
        runs = runs_of(await laptop.services.runs.all())
        usage = await laptop.spend.usage(runs)
        for run in runs:
            own = await laptop.spend.statement("all", name=run)
            assert own.total.usd == usage[run.id].amount.usd == listed.get(run.id, 0)

    played(story)


@settings(PATIENT, max_examples=30)
@given(
    st.lists(
        st.one_of(CHANGES, LOOKS, st.tuples(st.just("merge"), st.integers(0, 1))),
        min_size=8,
        max_size=30,
    )
)
@example([("create", "a")] * 4 + [("look", 0), ("create", "a"), ("create", "a"), ("look", 0)])
def test_teammates_see_what_the_deployed_keeper_saw_whenever_they_looked(steps):
    async def story(world):
        world.now += 12 * HOUR - 900  # midnight falls within the story
        mates = [await world.machine(name, bucket=BUCKET) for name in ("ann", "bo")]
        keeper = await world.machine("keeper", bucket=BUCKET)
        await upload_settings(mates[0].services, BUCKET)
        recorder = SpendRecorder(keeper.services, deployed=True)
        await recorder.make_round()
        for what, which in [("create", "a"), *steps, ("delete", "a"), ("delete", "b")]:
            if what == "merge":
                await team.read(*mates[which].stores, ["lab"])
            else:
                await act(world, mates, what, which)
            world.now += 150
            await recorder.make_round()
        await team.publish(*keeper.stores, BUCKET, "lab", as_keeper=True)
        for mate in mates:
            await mate.look()
            assert await team.read(*mate.stores, ["lab"]) == []
            assert await mate.total() == await keeper.total()
            await check_sound(mate)

    played(story)
