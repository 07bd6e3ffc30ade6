"""What is charged, and what is not. The slice costs $16 an hour unless a test says otherwise."""

import sqlite3
from decimal import Decimal
from importlib.resources import files

import pytest

from tests.spend.world import DAY, HOUR, MINUTE, START
from tpudeck import CloudUnavailable
from tpudeck.overview.cost import CostMonitor


async def test_only_ready_time_is_charged_and_at_the_price_of_the_time(world):
    laptop = await world.machine()
    world.create(state="creating")
    await world.watch(14 * MINUTE, laptop)
    world.set("box", "ready")
    await world.watch(30 * MINUTE, laptop)
    await laptop.learn_price("2")
    await world.watch(16 * MINUTE, laptop)
    world.set("box", "stopped")
    await world.watch(HOUR, laptop)
    total = await laptop.total()
    assert (total.usd, total.hours, total.estimated_usd) == (8 + 8, 0.75, 0)


async def test_a_night_that_nobody_watched_is_estimated(world):
    laptop = await world.machine()
    world.create()
    await laptop.look()
    await world.watch(30 * MINUTE, laptop)
    world.now += 12 * HOUR
    before = await laptop.total()
    await laptop.look()
    assert before == await laptop.total()
    assert (before.usd, before.estimated_usd) == (200, 192)
    assert (await laptop.total("today")).usd == 8


async def test_a_slice_that_vanished_unseen_is_not_charged_for_the_doubt(world):
    laptop = await world.machine()
    world.create()
    await world.watch(30 * MINUTE, laptop)
    world.now += 2 * HOUR
    world.create()
    world.now += HOUR
    await laptop.look()
    total = await laptop.total()
    assert (total.usd, total.possible_usd) == (8 + 16, 32)


async def test_a_zone_that_does_not_answer_goes_on_billing(world):
    laptop = await world.machine()
    world.create()
    await laptop.look()
    world.unreachable = frozenset({"us-east5-b"})
    await world.watch(30 * MINUTE, laptop)
    (known,) = (await laptop.services.inventory.refresh("lab")).known
    cost = (await laptop.spend.statement()).cost
    assert (known.stale_since, cost.usd, cost.usd_per_hour) == (START, 8, 16)


async def test_the_first_real_price_replaces_the_tables(world):
    laptop = await world.machine(chip_hour=None)
    world.create(created=START - HOUR)
    await laptop.look()
    assert (await laptop.total()).usd == Decimal("22.40")
    assert "table of October 2026" in laptop.spend.price_notice
    await laptop.learn_price("1")
    await laptop.look()
    assert ((await laptop.total()).usd, laptop.spend.price_notice) == (16, None)


async def test_an_unknown_price_is_never_zero(world):
    laptop = await world.machine()
    world.create("odd", accelerator="v9z-16")
    await laptop.look()
    assert (await laptop.spend.statement()).cost.usd is None
    world.create()
    await world.watch(15 * MINUTE, laptop)
    cost = (await laptop.spend.statement()).cost
    assert ([item.usd for item in cost.items], cost.unpriced) == ([4, None], 1)


async def test_a_clock_that_ran_a_month_fast_leaves_no_charge_once_it_is_put_right(world):
    laptop = await world.machine()
    world.create()
    await laptop.look()
    world.now += 30 * DAY
    await world.watch(2 * MINUTE, laptop)
    assert (await laptop.total()).usd > 10_000
    world.now = START + HOUR
    await laptop.look()
    assert (await laptop.total()).usd == 16


async def test_the_cost_monitor_covers_every_project_and_reuses_its_answer(world):
    laptop = await world.machine(projects=("other",), terms="daily_budget = 20")
    world.create()
    world.create("twin", project="other")
    monitor = CostMonitor(laptop.services, None)
    await world.watch(45 * MINUTE, laptop)
    await monitor.refresh()
    assert monitor.cost() is monitor.cost()
    assert [(item.project, item.usd) for item in monitor.cost().items] == [
        ("lab", 12),
        ("other", 12),
    ]
    (problem,) = monitor.problems
    assert "about $24.00, is over the daily budget of $20.00" in problem


async def test_a_database_of_the_first_format_keeps_its_spend(world):
    slice = world.create(created=START - 9 * HOUR)
    (world.folder / "laptop").mkdir()
    db = sqlite3.connect(world.folder / "laptop" / "state.db")
    db.executescript((files("tpudeck.store") / "migrations" / "01-first.sql").read_text())
    db.executemany(
        "INSERT INTO billed VALUES (NULL, 'lab', 'us-east5-b', ?, ?, 'v6e-16', 'spot', ?, ?, ?, ?)",
        [
            ("gone", "7", "22.40", START - 40 * DAY, START - 40 * DAY + 1.5 * HOUR, 0),
            ("odd", "8", None, START - DAY, START - DAY + HOUR, 0),
            ("box", slice.incarnation, "10", START - 9 * HOUR, START - 5 * HOUR, 0),
            ("box", slice.incarnation, "16.00", START - 3 * HOUR, START - HOUR, 1),
        ],
    )
    db.executescript("PRAGMA user_version = 1")
    db.close()
    laptop = await world.machine()
    await laptop.look()
    items = (await laptop.spend.statement("all")).cost.items
    assert [(item.name, item.hours, item.usd) for item in items] == [
        ("box", 7, 40 + 48),
        ("gone", 1.5, Decimal("33.60")),
        ("odd", 1, None),
    ]


async def test_a_slow_answer_does_not_undo_what_a_later_look_saw(world, monkeypatch):
    cockpit, keeper = await world.machine(), await world.machine(chip_hour=None)
    world.create()
    await world.watch(15 * MINUTE, cockpit)
    old, listing = await world.list_slices("lab"), world.list_slices

    async def overtaken(project):
        monkeypatch.setattr(world, "list_slices", listing)
        world.set("box", "preempted")
        await world.watch(MINUTE, keeper)
        return old

    monkeypatch.setattr(world, "list_slices", overtaken)
    await cockpit.look()
    world.now += HOUR
    cost = (await cockpit.spend.statement()).cost
    assert (cost.usd, cost.usd_per_hour) == (4, 0)


async def test_while_the_cloud_is_down_the_last_known_slices_are_costed_and_said_to_be(
    world, monkeypatch
):
    async def down(project):
        raise CloudUnavailable("No answer.")

    laptop, newcomer = await world.machine(), await world.machine("new")
    world.create()
    await laptop.look()
    monkeypatch.setattr(world, "list_slices", down)
    world.now += HOUR
    assert (await laptop.spend.cost()).usd == 16
    assert "as last seen. No answer." in (await laptop.spend.statement()).notes[0]
    with pytest.raises(CloudUnavailable):
        await newcomer.spend.cost()
