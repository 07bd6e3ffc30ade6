"""What versions of tpudeck that share a store do to each other's records."""

import json

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, SLICE
from tpudeck.model.runs import Recovery
from tpudeck.model.slices import Endpoint
from tpudeck.run_state.status import preempted, with_state
from tpudeck.store.documents import carried_over
from tpudeck.store.runs import RunStore

HOSTS = Endpoint("10.0.0.1"), Endpoint("10.0.0.2")
FULL = replace(
    preempted(RECORD), slice=replace(SLICE, endpoints=HOSTS), recovery=Recovery("1", "a")
)
PLACES = [
    (),
    ("run",),
    ("run", "spec"),
    ("run", "recovery"),
    ("run", "slice", "ref"),
    ("run", "slice", "endpoints", 1),
    ("run", "status", "past"),
    ("run", "status", "failure", "verdict"),
]


def at(document, place):
    for key in place:
        document = document[key]
    return document


def stored(folder, run="run1"):
    return json.loads((folder / "runs" / f"{run}.json").read_text())


async def plant(folder, record, edit):
    await RunStore(folder).add(record)
    document = stored(folder, record.id)
    edit(document)
    (folder / "runs" / f"{record.id}.json").write_text(json.dumps(document))


def from_the_future(document):
    for place in PLACES:
        at(document, place)["later"] = {"at": list(place)}


def from_the_past(document):
    document["format"] = 1


async def test_a_writer_keeps_the_fields_that_it_does_not_know_at_every_depth(tmp_path):
    await plant(tmp_path, FULL, from_the_future)
    store = RunStore(tmp_path)
    moved = replace(FULL.slice, endpoints=(HOSTS[0], Endpoint("10.0.0.3")), labels={})
    await store.update("run1", lambda r: replace(r, slice=moved, stopped=True))
    last = await store.observe(FULL, lambda r: with_state(r, "stopped", "asked"))
    document = stored(tmp_path)
    assert [at(document, place).get("later") for place in PLACES] == [
        {"at": list(place)} for place in PLACES
    ]
    assert await RunStore(tmp_path).get("run1") == last
    assert (last.slice, last.stopped, last.status.state) == (moved, True, "stopped")


async def test_a_part_that_is_removed_does_not_leave_its_fields_to_the_next(tmp_path):
    await plant(tmp_path, FULL, from_the_future)
    store = RunStore(tmp_path)
    await store.update("run1", lambda r: replace(r, recovery=None))
    await store.update("run1", lambda r: replace(r, recovery=Recovery("2", "a")))
    assert "later" not in stored(tmp_path)["run"]["recovery"]


@pytest.mark.parametrize(
    ("order", "marks"),
    [([2, 1], "ba"), ([2], "b"), ([3, 1, 2], "-ab"), ([1, 3], "ab"), ([2, 3], "b-")],
)
def test_the_items_of_a_list_keep_their_own_fields(order, marks):
    whole = [{"n": 1, "mark": "a"}, {"n": 2, "mark": "b"}]
    merged = carried_over(whole, [{"n": 1}, {"n": 2}], [{"n": n} for n in order])
    assert "".join(item.get("mark", "-") for item in merged) == marks
    assert [item["n"] for item in merged] == order


async def test_a_run_stays_in_the_format_that_its_keeper_reads(tmp_path):
    await plant(tmp_path, RECORD, from_the_past)
    store = RunStore(tmp_path)
    await store.observe(RECORD, lambda r: with_state(r, "restarting", "it crashed"))
    await store.update("run1", lambda r: replace(r, stopped=True))
    assert (stored(tmp_path)["format"], stored(tmp_path)["run"]["stopped"]) == (1, True)


async def test_an_older_keeper_cannot_take_an_ended_run_for_the_latest_of_its_slice(tmp_path):
    ended = with_state(RECORD, "succeeded", "")
    elsewhere = replace(ended, id="other", slice=replace(SLICE, incarnation="9"))
    for record in (ended, elsewhere):
        await RunStore(tmp_path).add(record)
    for run in ("run1", "other"):
        document = stored(tmp_path, run) | {"format": 1}
        (tmp_path / "runs" / f"{run}.json").write_text(json.dumps(document))
    await RunStore(tmp_path).add(replace(RECORD, id="run2", created=1))
    assert [stored(tmp_path, run)["format"] for run in ("run1", "run2", "other")] == [2, 2, 1]
    assert await RunStore(tmp_path).get("run1") == ended


async def test_a_newer_format_is_named_and_left_alone(tmp_path):
    await plant(tmp_path, RECORD, lambda document: document.update(format=3))
    store = RunStore(tmp_path)
    assert await store.all() == []
    assert "newer tpudeck" in store.problems[0]
