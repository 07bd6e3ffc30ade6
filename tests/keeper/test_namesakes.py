"""A failover takes a run to a zone in which another slice has its slice's name."""

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, REF, SLICE
from tests.support.lab import STEPPER
from tests.support.waiting import until
from tpudeck.inventory.listing import Known, SliceListing
from tpudeck.model.runs import Recovery
from tpudeck.model.slices import LINEAGE_LABEL, ZONES_KEY
from tpudeck.recovery.decide import Absent, BackOff, Move, Present, next_step
from tpudeck.run_state import changes
from tpudeck.run_state.changes import End
from tpudeck.run_state.status import with_state
from tpudeck.runs import lookup
from tpudeck.store.runs import RunStore

HOME, SPARE = "us-east1-d", REF.zone
ROAMING = replace(
    SLICE,
    incarnation="7",
    labels={LINEAGE_LABEL: "roaming"},
    blueprint={"metadata": {ZONES_KEY: f"{HOME},{SPARE}"}},
)
VISITOR = replace(
    RECORD, id="visitor", created=1, slice=ROAMING, recovery=Recovery("7", "roaming", moved=True)
)
RESIDENT = replace(RECORD, recovery=Recovery("1", "ours"))


@pytest.mark.parametrize("seen", [Present(SLICE), Absent(taken=True)])
def test_a_zone_where_the_name_is_taken_is_passed_over(seen):
    step = next_step(VISITOR, seen, 100)
    assert isinstance(step, BackOff) and f"called box in {SPARE}" in str(step.error)
    assert next_step(changes.backing_off(VISITOR, step.error, 100), seen, 100) == Move(HOME)


def test_a_run_whose_name_a_failover_has_taken_waits_but_one_replaced_by_hand_ends():
    assert isinstance(next_step(RESIDENT, Present(ROAMING), 100), BackOff)
    assert isinstance(next_step(RESIDENT, Present(replace(ROAMING, blueprint={})), 100), End)


@pytest.mark.parametrize(
    ("resident", "listed"),
    [(RECORD, [SLICE]), (with_state(RECORD, "succeeded", ""), [SLICE]), (RESIDENT, [])],
)
def test_both_runs_are_listed(resident, listed):
    entries = lookup.join("lab", None, SliceListing(tuple(map(Known, listed))), [resident, VISITOR])
    assert [(e.slice.ref.zone, e.record) for e in entries] == [(HOME, VISITOR), (SPARE, resident)]


@pytest.mark.parametrize("ended", [False, True])
async def test_a_newer_record_does_not_hide_the_run_that_has_the_slice(tmp_path, ended):
    store = RunStore(tmp_path)
    await store.add(RECORD)
    await store.add(changes.ending(VISITOR, End("stopped", "")) if ended else VISITOR)
    assert await store.on(SLICE) == (await store.latest())[REF] == RECORD


def test_a_failover_leaves_a_namesakes_run_alone_and_recovers_elsewhere(lab):
    def runs():
        return {
            s["zone"]: s["run"] and (s["run"]["id"], s["run"]["state"]) for s in lab.json("list")
        }

    lab("up", "z", "-a", "v6e-4", "--zone", f"{SPARE},{HOME}")
    lab("up", "z", "-a", "v6e-4", "--zone", HOME)
    for zone in (HOME, SPARE):
        lab("run", "z", STEPPER, "--zone", zone)
    before = runs()
    lab.emulator.fault("stockout", 300, zone=SPARE)
    lab.emulator.preempt("z", zone=SPARE)
    passed = f"Another slice is called z in {HOME}"
    until(lambda: passed in lab("history", "z").stdout, "the failover", every=0.5)
    assert runs()[HOME] == before[HOME]
    lab.emulator.fault("stockout", 0, zone=SPARE)
    until(lambda: runs() == before, "the recovery", timeout=90, every=0.5)
    lab("kill", "z", "--zone", HOME, "--yes")
    assert runs() == before | {HOME: (before[HOME][0], "stopped")}
