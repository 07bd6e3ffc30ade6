"""What a run costs, and where its money goes. Its slice costs $16 an hour: $4 a quarter."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD
from tests.spend.world import HOUR, MINUTE, START
from tpudeck.model.runs import RunStatus, runs_of
from tpudeck.model.slices import ZONES_KEY

FAILOVER = {"metadata": {ZONES_KEY: "us-east5-b,europe-west4-a"}}


async def spent_by(machine, record):
    return (await machine.spend.run_cost(record.id)).total.usd


async def launch(world, machine, run, **fields):
    record = replace(RECORD, id=run, name=run, created=world.now, slice=world.slices["box"])
    await machine.services.runs.add(record := replace(record, **fields))
    return record


async def test_a_run_is_followed_across_incarnations_and_zones_until_the_next_one(world):
    laptop = await world.machine()
    world.create(blueprint=FAILOVER)
    world.create("other")
    await world.watch(15 * MINUTE, laptop)
    first = await launch(world, laptop, "first")
    await world.watch(30 * MINUTE, laptop)
    moved = world.create(zone="europe-west4-a", blueprint=FAILOVER)
    first = await laptop.services.runs.update("first", lambda run: replace(run, slice=moved))
    await world.watch(15 * MINUTE, laptop)
    assert await spent_by(laptop, first) == 12

    second = await launch(world, laptop, "second")
    await world.watch(15 * MINUTE, laptop)
    world.create(zone="europe-west4-a", labels={})  # a namesake, which neither has run on
    await world.watch(15 * MINUTE, laptop)
    assert [await spent_by(laptop, run) for run in (first, second)] == [12, 4]
    lines = (await laptop.spend.statement(by="run")).lines
    assert [(line.name, line.amount.usd, line.usd_per_hour) for line in lines] == [
        ("(no run)", 24, 16),
        ("first", 12, 0),
        ("(no run)", 4 + 4, 16),
        ("second", 4, 0),
    ]
    assert [line.about["slice"] for line in lines] == ["other", "box", "box", "box"]


async def resumed_elsewhere(world):
    """It fails after step 45 on one slice, and an hour later goes on from step 30 on another."""
    laptop = await world.machine()
    world.create()
    await launch(world, laptop, "a", name="llama", status=RunStatus("failed", 1))
    await world.watch(2 * HOUR, laptop)
    big = world.create("big", accelerator="v6e-32")
    await launch(world, laptop, "b", name="llama", first_launch="a", slice=big)
    await world.watch(HOUR, laptop)
    await laptop.trained("a", [(1, 1, 45, 16)], [(5, "started", 1), (60, "failed", 1)])
    await laptop.trained("b", [(1, 31, 75, 136)], [(125, "started", 1)])
    (run,) = runs_of(await laptop.services.runs.all())
    return laptop, run


async def test_a_resumed_run_has_one_line_and_the_time_between_its_launches_is_the_slices(world):
    laptop, run = await resumed_elsewhere(world)
    lines = (await laptop.spend.statement(by="run")).lines
    assert [(x.name, x.about["slice"], x.amount.usd, x.usd_per_hour) for x in lines] == [
        ("llama", "big", 16 + 32, 32),
        ("(no run)", "box", 32, 16),
    ]
    usage = (await laptop.spend.usage([run]))["a"]
    assert (usage.amount.usd, usage.ended) == (48, None)
    cost = (await laptop.spend.statement("all", name=run)).cost
    assert (cost.usd, cost.usd_per_hour) == (48, 32)
    assert [(item.name, item.usd) for item in cost.items] == [("big", 32), ("box", 16)]
    assert (await laptop.spend.statement("all", name="box")).cost.usd == 48


@pytest.mark.parametrize("name", ["llama", "a", "b"])
async def test_steps_that_a_later_launch_repeats_count_as_redone(world, name):
    laptop, _ = await resumed_elsewhere(world)
    run = await laptop.spend.run_cost(name)
    assert (run.run, run.name) == ("a", "llama")
    assert dollars(run) == {"training": 8 + 24, "setup": 4 + 8, "redone": 4, "idle": 0}


async def test_a_run_ends_when_its_events_say_even_if_its_record_has_not_heard(world):
    laptop = await world.machine()
    world.create()
    await launch(world, laptop, "run", status=RunStatus("running", 1))
    await laptop.trained("run", [(1, 1, 1, 1)], [(30, "finished", 1)])
    await world.watch(HOUR, laptop)
    usage = (await laptop.spend.usage(runs_of(await laptop.services.runs.all())))["run"]
    assert (usage.amount.usd, usage.ended) == (8, START + 30 * MINUTE)


@pytest.mark.parametrize(("accelerator", "seen"), [("v9z-8", HOUR), ("v6e-16", 0)])
async def test_a_run_with_no_price_or_whose_slice_nobody_saw_has_no_cost(world, accelerator, seen):
    laptop = await world.machine()
    world.create(accelerator=accelerator)
    await launch(world, laptop, "run", status=RunStatus("running", 1))
    await world.watch(seen, laptop)
    usage = await laptop.spend.usage(runs_of(await laptop.services.runs.all()))
    assert usage["run"].amount.usd is None


async def story(world, steps, events, minutes, **status):
    laptop = await world.machine()
    world.create()
    await launch(world, laptop, "run", status=RunStatus(**status))
    world.now += minutes * MINUTE
    await laptop.trained("run", steps, events)
    await laptop.look()
    return await laptop.spend.run_cost("run")


def dollars(run):
    return {use: part.usd for use, part in run.parts.items()}


async def test_a_hang_costs_the_wait_the_second_compilation_and_the_steps_done_again(world):
    run = await story(
        world,
        steps=[(1, 1, 75, 16), (2, 61, 120, 136)],  # it saved step 60, and hung after 75
        events=[(5, "started", 1), (119, "failed", 1), (120, "started", 2), (195, "finished", 2)],
        minutes=240,
        state="succeeded",
    )
    assert dollars(run) == {"training": 32, "setup": 4 + 4, "redone": 4, "idle": 8}
    assert (run.total.usd, round(run.goodput), run.usd_to_finish) == (52, 62, None)


async def test_a_live_run_says_what_finishing_would_cost_and_a_stall_is_not_training(world):
    run = await story(
        world,
        steps=[(1, 1, 30, 1), (1, 31, 150, 91)],
        events=[(0, "started", 1)],
        minutes=210,
        state="running",
        total_steps=750,
    )
    assert dollars(run) == {"training": 40, "setup": 0, "redone": 0, "idle": 16}
    assert (run.steps_left, run.seconds_to_finish, run.usd_to_finish) == (600, 10 * HOUR, 160)


async def test_a_trainer_whose_steps_cannot_be_read_has_no_goodput(world):
    run = await story(world, steps=[(1, 1, 1, 0)], events=[], minutes=45, state="running")
    assert run.goodput is not None
    await launch(world, laptop := world.machines[0], "mute")
    world.now += 45 * MINUTE
    mute = await laptop.spend.run_cost("mute")
    assert (mute.total.usd, mute.parts, mute.goodput) == (Decimal(12), {}, None)


@pytest.mark.parametrize(("state", "usd"), [("ready", 48), ("queued", 32)])
async def test_a_run_that_released_its_slice_overnight_is_charged_by_its_timeline(
    world, state, usd
):
    laptop = await world.machine()
    world.create(state=state)
    await laptop.look()
    record = await launch(world, laptop, "run")
    await laptop.spend.update()
    world.slices.clear()
    world.now += 10 * HOUR
    await laptop.trained("run", [(1, 1, 1, 61)], [(60, "started", 1), (180, "finished", 1)])
    for _ in range(2):
        await laptop.spend.update()
        total = await laptop.total()
        assert total.usd == total.estimated_usd == await spent_by(laptop, record) == usd
