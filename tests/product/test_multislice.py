"""Several slices as one, and flex-start."""

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, SLICE
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import Conflict, InvalidInput, RunSpec, SliceSpec
from tpudeck.keeper.changes import with_sighting
from tpudeck.keeper.decide import Delete, Deliver, Present, Wait, next_step
from tpudeck.model.slices import Endpoint

SAY_WHERE = (
    'echo "$TPUDECK_WORKER of $TPUDECK_WORKERS in $MEGASCALE_SLICE_ID of $MEGASCALE_NUM_SLICES'
    ' under $MEGASCALE_COORDINATOR_ADDRESS"'
)


async def said(fleet, attempt):
    batches = [batch async for batch in fleet.logs("pair")]
    return sorted(x.text for b in batches for x in b if x.attempt == attempt and "under" in x.text)


def places(view):
    return [f"{w} of 4 in {w // 2} of 2 under {view.slice.peers[0]}" for w in range(4)]


async def test_two_slices_are_one_run_and_losing_one_recovers_both(lab, fleet):
    bucket = f"gs://{lab.emulator.env['TPUDECK_EMULATOR_BUCKET']}"
    await fleet.up(SliceSpec("single", "v4-16", (ZONE,)))
    first = await fleet.up(SliceSpec("pair", "v4-16", (ZONE,), slices=2, bucket=bucket))
    pair, single = (await fleet.snapshot()).slices
    assert (pair.name, pair.slice.hardware, pair.slice.hosts) == ("pair", "2xv4-16", 4)
    assert pair.usd_per_hour == 2 * single.usd_per_hour > 0
    with pytest.raises(Conflict, match="as 2xv4-16"):
        await fleet.up(SliceSpec("pair", "v4-16", (ZONE,)))

    waits = 'until [ -e "$BUCKET_MOUNT/end" ]; do sleep 0.1; done'
    ends = f'[ "$TPUDECK_ATTEMPT" = 1 ] || {{ {waits}; exit; }}'
    command = f"{SAY_WHERE}; {ends}; {STEPPER}"
    await fleet.run("pair", RunSpec(command, bucket=bucket, teardown=True))
    await eventually(lambda: equals(said(fleet, 1), places(first)), "every worker's place")

    lab.emulator.preempt("pair-1")
    await eventually(lambda: has_four(said(fleet, 2)), "the second attempt")
    second = await fleet.status("pair")
    assert not set(second.slice.peers) & set(first.slice.peers)
    assert await said(fleet, 2) == places(second)  # the hosts found each other by themselves

    (lab.bucket / "end").touch()
    await eventually(lambda: equals(names(fleet), ["single"]), "the teardown of both")


def test_a_slice_that_google_put_in_anothers_place_recovers_the_whole():
    whole = replace(SLICE, count=2, endpoints=(Endpoint("10.0.0.1"), Endpoint("10.0.0.2")))
    short = replace(whole, state="repairing", endpoints=())
    mended = replace(whole, endpoints=(Endpoint("10.0.0.1"), Endpoint("10.0.0.3")))
    record, steps = replace(RECORD, slice=whole), []
    for seen in (whole, short, mended):
        record = with_sighting(record, seen)
        steps.append(type(next_step(record, Present(seen), 0)))
    assert steps == [Deliver, Wait, Delete]


async def equals(coming, expected):
    return await coming == expected


async def has_four(coming):
    return len(await coming) == 4


async def names(fleet):
    return [view.name for view in (await fleet.snapshot()).slices]


async def test_flex_start_is_asked_for_recognised_priced_and_asked_for_again(lab, fleet):
    lab("up", "flex", "-a", "v6e-8", "--zone", "us-east5-b", "--flex-start", "--max-run", "2h")
    view = await fleet.status("flex")
    assert (view.slice.state, view.slice.pricing) == ("ready", "flex-start")
    assert float(view.usd_per_hour) == pytest.approx(8 * 1.35)
    await fleet.recreate("flex")
    for sent in (posts := lab.requests("POST", "queuedResources")):
        assert sent["request"]["provisioningModel"] == "FLEX_START"
        assert sent["request"]["runDuration"] == {"maxRunDuration": "7200s"}
    assert len(posts) == 2
    await fleet.up(SliceSpec("flex", "v6e-8", ("us-east5-b",), "flex-start"))  # waits for it
    await fleet.down("flex")
    assert await names(fleet) == []

    for wrong, complaint in (
        ({"pricing": "flex-start"}, "flex-start only for v5e"),
        ({"max_run": 3600}, "Add --flex-start"),
        ({"pricing": "flex-start", "max_run": 8 * 86400}, "to 7 days"),
        ({"slices": 257}, "1 to 256"),
    ):
        with pytest.raises(InvalidInput, match=complaint):
            await fleet.up(SliceSpec("box", "v4-8", (ZONE,), **wrong))
