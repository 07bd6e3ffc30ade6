"""A slice is never called missing because its recovery fell between two reads."""

import pytest

from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import Fleet, RunSpec, SliceSpec
from tpudeck.inventory.inventory import Inventory
from tpudeck.inventory.listing import SliceListing
from tpudeck.store import runs

BUCKET = "gs://emulated-bucket"


async def by_name(fleet):
    return await fleet.status("box", prices=False)


async def by_listing(fleet):
    (view,) = (await fleet.snapshot()).slices
    return view


@pytest.mark.parametrize("look", [by_name, by_listing])
async def test_a_listing_from_before_the_new_slice_is_taken_again(fleet, monkeypatch, look):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    launched = await fleet.run("box", RunSpec(STEPPER))

    async def in_the_gap(*_):
        monkeypatch.setattr(Inventory, "take", take)
        return SliceListing(())

    take = Inventory.take
    monkeypatch.setattr(Inventory, "take", in_the_gap)
    assert (await look(fleet)).run.id == launched.run.id


@pytest.mark.parametrize("look", [by_name, by_listing])
async def test_a_record_from_before_the_recovery_is_read_again(lab, fleet, monkeypatch, look):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), bucket=BUCKET))
    await fleet.run("box", RunSpec(STEPPER, bucket=BUCKET))
    monkeypatch.setattr(runs, "_BUCKET_FRESH", 600)
    async with Fleet() as onlooker:
        assert (await look(onlooker)).run.state == "running"
        lab.emulator.fault("stockout", 300)
        lab.emulator.preempt("box")
        await eventually(lambda: lab.requests("POST")[1:], "the request for a new slice", 150)
        assert (await look(onlooker)).run.state == "recovering"
