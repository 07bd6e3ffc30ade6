"""Several people's view of one fleet. A slice costs $16 an hour."""

import csv
import io

import pytest
from msgspec.structs import replace

from tests.spend.test_runs import launch
from tests.spend.world import BUCKET, DAY, HOUR, MINUTE, START
from tpudeck.api import export
from tpudeck.logs.archive import TIMELINE, Source
from tpudeck.model.host_clocks import Skew
from tpudeck.model.runs import RunStatus
from tpudeck.model.slices import OWNER_LABEL
from tpudeck_agent.protocol import wire
from tpudeck_tui.messages import spend_wording


async def totals(*machines):
    for machine in (*machines, *machines):
        await machine.spend.update()
    return [(await machine.total("month")).usd for machine in machines]


async def each_sees_a_slice_of_its_own(world, ann, bo):
    for machine, name, hours in ((ann, "first", 2), (bo, "second", 1)):
        world.create(name)
        await world.watch(hours * HOUR, machine)
        del world.slices[name]
        await machine.look()


async def test_laptops_that_share_a_bucket_agree_with_no_deployed_keeper(world):
    ann, bo = [await world.machine(name, bucket=BUCKET) for name in ("ann", "bo")]
    await each_sees_a_slice_of_its_own(world, ann, bo)
    assert await totals(ann, bo) == [48, 48]
    statement = await bo.spend.statement()
    assert export.as_json(statement)["covers"] == "slices seen by this machine or 1 other"
    assert "seen by team" in spend_wording.spend(statement.cost)


async def test_they_agree_despite_different_prices_and_then_stop_writing(
    world,
):
    ann = await world.machine("ann", bucket=BUCKET)
    bo = await world.machine("bo", bucket=BUCKET, chip_hour="2")
    world.create()
    await world.watch(HOUR, ann, bo)
    first, second = await totals(ann, bo)
    assert first == second
    world.slices.clear()
    await totals(ann, bo)
    written = {path: path.stat().st_mtime_ns for path in world.folder.glob("bucket/spend/**/*")}
    world.now += HOUR
    assert await totals(ann, bo) == [first, first]
    assert written == {path: path.stat().st_mtime_ns for path in written}


async def test_a_teammates_guess_does_not_fill_a_stop_that_this_machine_saw(world):
    ann, bo = [await world.machine(name, bucket=BUCKET) for name in ("ann", "bo")]
    world.create()
    await world.watch(HOUR, ann, bo)
    world.set("box", "stopped")
    await ann.look()
    world.now += 7 * DAY
    await ann.look()
    world.set("box", "ready")
    await ann.look()
    await world.watch(HOUR, ann)
    assert (await totals(ann, bo))[0] == 32


async def test_laptops_with_no_bucket_each_say_what_their_total_covers(world):
    ann, bo = await world.machine("ann"), await world.machine("bo")
    await each_sees_a_slice_of_its_own(world, ann, bo)
    assert await totals(ann, bo) == [32, 16]
    statement, covers = await bo.spend.statement(), "slices seen by this machine"
    (row,) = csv.DictReader(io.StringIO(export.as_csv(statement)))
    assert row["covers"] == export.as_json(statement)["covers"] == covers
    assert spend_wording.covers(statement.cost).startswith(f"Covers only {covers}.")
    assert "seen here" in spend_wording.spend(statement.cost)


async def by_owner(machine, period="all"):
    statement = await machine.spend.statement(period, "owner")
    assert sum(line.amount.usd for line in statement.lines) == statement.total.usd
    return {line.name: (line.amount.usd, line.usd_per_hour) for line in statement.lines}


async def test_a_run_is_paid_by_its_launcher_and_idle_time_by_the_slices_owner(world):
    laptop = await world.machine()
    world.create(labels={OWNER_LABEL: "ann"})
    await world.watch(15 * MINUTE, laptop)
    await launch(world, laptop, "first", owner="bo", status=RunStatus("succeeded"))
    endings = [(45, "stopped", 1), (60, "restarted", 1), (90, "finished", 2)]
    await laptop.trained("first", [(1, 1, 1, 16)], endings)
    await world.watch(105 * MINUTE, laptop)
    assert await by_owner(laptop) == {"ann": (4 + 4 + 8, 16), "bo": (8 + 8, 0)}

    await launch(world, laptop, "second", owner="cy", status=RunStatus("running"))
    world.now += 12 * HOUR
    await laptop.look()
    assert await by_owner(laptop) == {"ann": (16, 0), "bo": (16, 0), "cy": (192, 16)}
    assert await by_owner(laptop, "today") == {"cy": (32, 16)}


async def test_a_teammates_run_ends_when_the_events_in_its_bucket_say(world):
    ann, bo = [await world.machine(name, bucket=BUCKET) for name in ("ann", "bo")]
    world.create(labels={OWNER_LABEL: "ann"})
    ended = RunStatus("stopped", seen=START + HOUR)
    await launch(world, bo, "run", owner="bo", bucket=BUCKET, status=ended)
    event = wire.encode(wire.Event("end", "stopped", "", 1, START + 15 * MINUTE, by="bo"))
    await bo.services.runs.in_bucket(BUCKET, lambda blobs: blobs.write("events/run/end", event))
    await world.watch(HOUR, ann)
    await ann.spend.fetch_endings()
    assert await by_owner(ann) == {"ann": (12, 16), "bo": (4, 0)}


@pytest.mark.parametrize("ahead", [0, HOUR, -30 * MINUTE])
async def test_a_hosts_wrong_clock_does_not_change_what_an_unseen_run_cost(world, ahead):
    laptop = await world.machine()
    world.create()
    await laptop.look()
    await launch(world, laptop, "run", status=RunStatus(disk="disk"))
    world.slices.clear()
    world.now += 10 * HOUR
    event = wire.Event("end", "finished", "", 1, START + 3 * HOUR + ahead)
    line = 1, event.time, 1, "stdout", wire.encode(event).decode()
    for worker in (TIMELINE, 0):  # the clock is measured as worker 0's lines are copied
        await laptop.services.archive.add(Source("run", "disk", worker), [line], Skew(ahead, ahead))
    await laptop.spend.update()
    assert (await laptop.total()).usd == 48


async def test_the_part_of_a_slice_that_is_up_without_the_rest_is_charged(world):
    laptop = await world.machine()
    pair = world.create(count=2, hosts=8)
    await laptop.look()
    await world.watch(HOUR, laptop)
    world.slices["box"] = replace(pair, state="repairing", partly_ready=1)
    group = world.create("group", state="failed", hosts=4, hosts_up=3)
    await laptop.look()
    await world.watch(HOUR, laptop)
    items = (await laptop.spend.statement()).cost.items
    assert [(item.name, item.usd, item.usd_per_hour) for item in items] == [
        (pair.ref.name, 32 + 16, 16),
        (group.ref.name, 12, 12),
    ]
