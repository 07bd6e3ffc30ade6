"""What is read again when a listing and the run records are of different moments."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, REF, SLICE
from tpudeck.errors import CloudUnavailable
from tpudeck.inventory.listing import Failure, Known, SliceListing
from tpudeck.model.runs import Recovery
from tpudeck.runs import lookup

ELSEWHERE = replace(REF, zone="europe-west4-a")
SUCCESSOR = replace(SLICE, ref=ELSEWHERE, incarnation="2")
RECOVERING = replace(RECORD, recovery=Recovery("1", "ours"))
MOVED = replace(RECOVERING, slice=replace(SLICE, ref=ELSEWHERE))
CRATE = replace(SLICE, ref=replace(REF, name="crate"), incarnation="3")
ON_CRATE = replace(RECORD, id="run2", slice=CRATE)
OUTAGE = CloudUnavailable("No answer.")


def listing(*slices):
    return SliceListing(tuple(map(Known, slices)))


class World:
    """Copies of records that last until each is read afresh, and the truth by now."""

    def __init__(self, copies, *, records=(), slices=()):
        self._copies = {record.id: record for record in copies}
        self._records = self._copies | {record.id: record for record in records}
        self._slices = slices
        self.unreadable = set()
        self.reads = []

    async def current(self):
        return list(self._copies.values())

    async def get(self, run):
        self.reads.append(run)
        if run in self.unreadable:
            raise OUTAGE
        self._copies[run] = self._records[run]

    async def take(self, project, name):
        self.reads.append("listing")
        return listing(*self._slices)

    async def rows(self, stock, name=None):
        services = SimpleNamespace(runs=self, inventory=self)
        joined = await lookup.join_consistently(services, "lab", stock, await self.current(), name)
        return [(entry.slice.ref, entry.record) for entry in joined.entries]


async def test_what_fits_is_not_read_again():
    world = World([RECORD, replace(ON_CRATE, recovery=Recovery("3", "other"))])
    assert [ref for ref, _ in await world.rows(listing(SLICE))] == [REF, CRATE.ref]
    assert world.reads == []


async def test_a_listing_from_before_a_change_of_zone_gives_one_row():
    assert await World([MOVED]).rows(listing(SLICE)) == [(ELSEWHERE, MOVED)]


async def test_a_record_from_before_a_change_of_zone_gives_one_row():
    world = World([RECOVERING], records=[MOVED])
    assert await world.rows(listing(SUCCESSOR)) == [(ELSEWHERE, MOVED)]
    assert world.reads == ["run1"]


async def test_a_slice_that_is_still_in_the_old_zone_is_never_hidden():
    world = World([MOVED], slices=[SLICE])
    assert await world.rows(listing(SLICE)) == [(ELSEWHERE, MOVED), (REF, None)]
    assert world.reads == ["run1", "listing"]


async def test_a_recovery_that_begins_before_the_second_listing_keeps_its_row():
    world = World([RECORD, ON_CRATE], records=[RECOVERING], slices=[CRATE])
    assert await world.rows(listing(SLICE)) == [(REF, RECOVERING), (CRATE.ref, ON_CRATE)]


async def test_a_record_that_cannot_be_read_does_not_keep_the_next_from_it():
    recovering = replace(ON_CRATE, recovery=Recovery("3", "other"))
    world = World([RECORD, ON_CRATE], records=[recovering])
    world.unreadable.add("run1")
    assert await world.rows(listing()) == [(CRATE.ref, recovering)]


async def test_a_look_for_one_name_ignores_the_other_records():
    world = World([RECORD, ON_CRATE])
    assert await world.rows(listing(SLICE), "box") == [(REF, RECORD)]
    assert world.reads == []


@pytest.mark.parametrize(
    "blind",
    [
        SliceListing(unreachable=frozenset({REF.zone})),
        SliceListing(failures=(Failure("tpu", "Cloud TPU", OUTAGE, quiet=False),)),
    ],
)
async def test_a_place_that_did_not_answer_is_not_asked_twice(blind):
    world = World([RECORD])
    assert await world.rows(blind) == []
    assert world.reads == ["run1"]
