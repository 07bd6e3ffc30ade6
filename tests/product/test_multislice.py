"""Several slices as one, and flex-start."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, SLICE
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually
from tpudeck import Conflict, InvalidInput, NoCapacity, RunSpec, SliceSpec
from tpudeck.model import wording
from tpudeck.model.slices import Endpoint
from tpudeck.recovery import decide
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.recovery.loop import RealWorld
from tpudeck.run_state import changes
from tpudeck_agent.protocol.wire import Past
from tpudeck_tui.messages import launch_summary

SAY_WHERE = (
    'echo "$TPUDECK_WORKER of $TPUDECK_WORKERS in $MEGASCALE_SLICE_ID of $MEGASCALE_NUM_SLICES'
    ' under $MEGASCALE_COORDINATOR_ADDRESS on $MEGASCALE_PORT"'
)


async def said(fleet, attempt):
    batches = [batch async for batch in fleet.logs("pair")]
    return sorted(x.text for b in batches for x in b if x.attempt == attempt and "under" in x.text)


def places(view):
    return [f"{w} of 4 in {w // 2} of 2 under {view.slice.peers[0]}:8081 on 8081" for w in range(4)]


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


async def test_a_slice_that_google_put_in_anothers_place_recovers_the_whole(lab, fleet):
    first = await fleet.up(SliceSpec("pair", "v4-8", (ZONE,), slices=2))
    # Nothing looks at the cloud between the launch and the swap.
    with (
        mock.patch.object(KeeperProcess, "start"),
        mock.patch.object(RealWorld, "look", lambda *_: asyncio.Future()),
    ):
        await fleet.run("pair", RunSpec(STEPPER))
    lab.emulator.replace("pair-1")
    await fleet.keeper.start()

    async def runs_on_a_new_pair():
        view = await fleet.status("pair", prices=False)
        return view.slice.incarnation != first.slice.incarnation and view.run.state == "running"

    await eventually(runs_on_a_new_pair, "the recovery", 40)
    assert len(lab.requests("DELETE", "queuedResources")) == 1


def test_a_swap_straight_after_a_recovery_is_noticed_too():
    pair = replace(SLICE, incarnation="2", count=2, endpoints=(Endpoint("a"), Endpoint("b")))
    swapped = replace(pair, endpoints=(Endpoint("a"), Endpoint("c")))
    record = changes.with_observed_slice(changes.adopting(RECORD, pair, Past()), swapped)
    assert decide.treat_swapped_hosts_as_preempted(record, pair).state == "ready"
    assert decide.treat_swapped_hosts_as_preempted(record, swapped).state == "preempted"


async def test_a_pair_keeps_its_nodes_names_and_says_what_is_billed_under_repair(lab, fleet):
    await fleet.up(SliceSpec("pair", "v4-8", (ZONE,), slices=2))
    lab.emulator.replace("pair-1", 300)
    assert (await fleet.status("pair")).attention.text == "1/2 slices up, and billed"

    lab.emulator.fault("stockout", 300)
    await fleet.up(SliceSpec("next-1", "v4-8", (ZONE,), queued=True))
    for name, slices, clash in (
        ("pair-1", 1, "pair-1, and pair"),
        ("next", 2, "next-1, and next-1"),
    ):
        with pytest.raises(Conflict, match=f"needs a node called {clash} has that name"):
            await fleet.up(SliceSpec(name, "v4-8", (ZONE,), queued=True, slices=slices))


async def test_a_wait_that_runs_out_is_cleared_away_and_goes_on_in_the_next_zone(lab, fleet):
    full, roomy = "us-east5-a", "us-east5-b"
    lab.emulator.fault("stockout", 300, zone=full)
    spec = SliceSpec("pair", "v6e-4", (full,), slices=2, max_wait=1)
    with pytest.raises(NoCapacity, match="longer --max-wait"):
        await fleet.up(spec)
    assert await names(fleet) == []
    await fleet.up(replace(spec, zones=(full, roomy)))
    assert [view.slice.ref.zone for view in (await fleet.snapshot()).slices] == [roomy]


@pytest.mark.parametrize(("pricing", "count"), [("flex-start", 1), ("on-demand", 2)])
def test_a_launch_warns_that_such_a_slice_can_be_lost_too(pricing, count):
    view = SimpleNamespace(slice=replace(SLICE, pricing=pricing, count=count))
    run = SimpleNamespace(recover=False)
    assert launch_summary._recovery(view, run, ()).startswith("off, so the run ends")


async def equals(coming, expected):
    return await coming == expected


async def has_four(coming):
    return len(await coming) == 4


async def names(fleet):
    return [view.name for view in (await fleet.snapshot()).slices]


async def test_flex_start_is_asked_for_recognised_priced_and_asked_for_again(lab, fleet):
    up = lab("up", "flex", "-a", "v6e-8", "--zone", "us-east5-b", "--flex-start", "--max-run", "2h")
    view = await fleet.status("flex")
    assert view.slice.ends == view.slice.created + 7200
    assert f"Google deletes it at {wording.ending(view.slice.ends)}" in up.stderr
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
