"""What keepers do about spend."""

import json

from tests.spend.world import BUCKET, DAY, HOUR, MINUTE, START
from tpudeck.keeper.spend import SpendRecorder, upload_settings
from tpudeck.spend import team


async def deployed(world, by, name="keeper"):
    await upload_settings(by.services, BUCKET)
    return SpendRecorder((await world.machine(name, bucket=BUCKET)).services, deployed=True)


async def serve(world, recorder, minutes):
    for _ in range(minutes):
        world.now += MINUTE
        await recorder.make_round()


async def test_the_keepers_account_replaces_a_sleeping_laptops_guess(world):
    ann, bo = [await world.machine(name, bucket=BUCKET) for name in ("ann", "bo")]
    keeper = await deployed(world, ann)
    world.create()
    await keeper.make_round()
    await ann.look()
    await serve(world, keeper, 30)
    world.set("box", "stopped")
    world.create("brief")
    await serve(world, keeper, 15)
    del world.slices["brief"]
    await serve(world, keeper, 14)
    world.set("box", "ready")
    await serve(world, keeper, 1)
    await ann.look()
    assert (await ann.total()).estimated_usd == 16

    for teammate in (ann, bo, ann):
        await teammate.spend.update()
        items = (await teammate.spend.statement()).cost.items
        assert [(item.name, item.usd) for item in items] == [("box", 8), ("brief", 4)]


async def test_a_new_keeper_goes_on_from_the_last_ones_pages_and_writes_little(world):
    ann = await world.machine("ann", bucket=BUCKET)
    world.create("old", created=START - DAY)
    first = await deployed(world, ann)
    await serve(world, first, 15)
    world.slices.clear()
    await serve(world, first, 1)
    second = await deployed(world, ann, "successor")
    world.create()
    await serve(world, second, 1)
    pages = sorted((world.folder / "bucket" / "spend" / "lab").iterdir())
    written = [page.stat().st_mtime_ns for page in pages]
    await serve(world, second, 14)
    assert [page.name for page in pages] == ["2027-03-09.json", "2027-03-10.json"]
    assert written == [page.stat().st_mtime_ns for page in pages]

    await ann.spend.update()
    assert (await ann.total()).usd == 24 * 16 + 4 + 4


async def test_a_page_that_cannot_be_read_is_named_and_costs_only_itself(world):
    ann = await world.machine("ann", bucket=BUCKET)
    (folder := world.folder / "bucket" / "spend" / "lab").mkdir(parents=True)
    (folder / "2027-03-08.json").write_text("{")
    (folder / "2027-03-09.json").write_text('{"format": 99}')
    hour = [START * 1000, (START + HOUR) * 1000]
    rows = [
        ["lab", "us-east5-b", "v6e-16", "spot", name, "", "1", "", rate, 0, 2, *map(int, hour)]
        for name, rate in (("fair", "16"), ("absurd", "NaN"))
    ]
    page = {"format": 1, "watched": [], "stretches": rows}
    (folder / "2027-03-10.json").write_text(json.dumps(page))
    damaged, newer = await team.read(*ann.stores, ["lab"])
    assert "2027-03-08.json" in damaged
    assert "newer tpudeck" in newer
    assert (await ann.total()).usd == 16


async def test_the_daily_budgets_alert_is_sent_once_a_day_among_all_keepers(world, webhook):
    webhook.is_up = True
    ann = await world.machine("ann", "daily_budget = 20", bucket=BUCKET, notify=webhook.url)
    keepers = [SpendRecorder(ann.services, deployed=False), await deployed(world, ann)]
    world.create()
    for hours, sent in ((1, 0), (1, 1), (1, 1), (10, 1), (1, 2)):
        world.now += hours * HOUR
        keepers.reverse()
        for keeper in keepers:
            await keeper.make_round()
        assert len(webhook.received) == sent
    assert webhook.received[0]["text"] == (
        "lab: Today's spend, about $32.00, is over the daily budget of $20.00."
    )
