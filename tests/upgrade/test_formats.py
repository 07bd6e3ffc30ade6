"""Each file that the release stored opens with every value that it holds."""

import contextlib
import json
import shutil
import sqlite3

import msgspec
import pytest
from msgspec.structs import replace

from tests.upgrade.frozen import BUCKET, FROZEN, lost
from tpudeck import Settings
from tpudeck.cloud.compute import stored_specs
from tpudeck.code import packing
from tpudeck.config import run_files
from tpudeck.keeper import spend
from tpudeck.recovery.heartbeat import Heartbeat
from tpudeck.services import Services
from tpudeck.spend import shared_ledger, terms_file
from tpudeck.store.blobs import Folder
from tpudeck.store.records import RecordFolder
from tpudeck_agent.daemon.host import RealHost
from tpudeck_agent.limits.meter import Meter
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import TIMELINE, Layout
from tpudeck_agent.runner.unpacking import unpack

READINGS = json.loads((FROZEN / "readings.json").read_text())


def plain(value):
    return json.loads(msgspec.json.encode(value))


def stored(path, *without):
    return {k: v for k, v in json.loads(path.read_bytes()).items() if k not in without}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "copy")


@pytest.fixture
async def services(copy):
    services = Services(Settings(copy / "home", "emulated-project"))
    yield services
    await services.close()


def test_the_comparison_notices_a_value_that_is_changed_or_missing():
    old = {"a": [1, {"b": None}], "c": [1]}
    assert lost(old, {"a": [1, {"b": None, "new": 2}], "c": [1]}) == []
    assert lost(old, {"a": [2, {}], "c": []}) == [
        "/a/0: 1 became 2",
        "/a/1/b: None became 'nothing'",
        "/c: [1] became []",
    ]


def test_settings(copy, monkeypatch):
    monkeypatch.setenv("TPUDECK_HOME", str(copy / "written"))
    read = plain(vars(Settings.load()) | {"home": None})
    assert lost(READINGS["settings.toml"], read) == []
    assert (read["project"], read["ssh_port"], read["keys"]) == ("my-lab", 2222, {"delete": "D"})


def test_spend_toml():
    terms = terms_file.read(FROZEN / "written/spend.toml")
    assert lost(READINGS["spend.toml"], plain(terms)) == []
    assert (terms.daily_budget, terms.rates[0].usd_per_chip_hour) == (500, 36)


def test_run_files(copy):
    spec = run_files.load(copy / "written/run.toml", ["data=gs://my-lab/c4", "size=large"])
    spec.check()
    folders = dict.fromkeys(("sync", "collect_to"), str(copy.resolve() / "written/code"))
    assert lost(READINGS["run.toml"] | folders, plain(spec)) == []
    assert spec.command.endswith("--steps=5000 --layers=48 --data=gs://my-lab/c4")


def test_a_vms_recipe():
    recipe = stored_specs.read({"tpudeck-recipe": (FROZEN / "tpudeck-recipe").read_text()})
    assert lost(stored(FROZEN / "tpudeck-recipe"), plain(recipe)) == []
    assert (recipe.machine_type, recipe.pricing, recipe.disk_gb) == ("a2-highgpu-2g", "spot", 200)


RUNS = {
    "home/store": [
        ("ended", "succeeded", 1, 5),
        ("ended", "failed", 1, 10),
        ("live", "running", 2, 10),
        ("evicted", "recovering", 1, 5),
    ],
    "bucket": [("shared", "succeeded", 1, 5), ("shared", "running", 2, 15)],
}


@pytest.mark.parametrize("place", RUNS)
def test_run_records_open_whole_and_stay_whole_when_written(copy, place):
    def opened():
        shelf = RecordFolder(lambda: Folder(copy / place), fresh_for=0)
        records = sorted(shelf.all(), key=lambda record: record.created)
        assert shelf.problems == ()
        return shelf, records

    shelf, records = opened()
    summary = [(r.name, r.status.state, r.status.attempt, r.status.step) for r in records]
    assert summary == RUNS[place]
    for record in records:
        shelf.update(record.id, lambda record: replace(record, epoch=record.epoch + 1))
    for first, second in zip(records, opened()[1], strict=True):
        old = stored(FROZEN / place / f"runs/{first.id}.json")["run"]
        assert lost(old, plain(first)) == []
        assert lost(old | {"epoch": old["epoch"] + 1}, plain(second)) == []


def test_the_stores_name_buckets_and_code(copy, services, tmp_path, monkeypatch):
    store = services.runs
    records = [stored(path)["run"] for path in FROZEN.glob("home/store/runs/*")]
    assert {record["launched_from"] for record in records} == {store.id}
    assert store.own_buckets() == {f"gs://{BUCKET}/tpudeck"}
    (digest,) = (record["code"] for record in records if record["name"] == "live")
    assert [path.exists() for path in packing.archives(store, digest)] == [True, True]
    (workdir := tmp_path / "workdir").mkdir()
    monkeypatch.chdir(workdir)
    unpack(Layout(str(copy / "home/store")), digest)
    assert {path.name: path.read_text() for path in workdir.iterdir()} == {
        "train.sh": (FROZEN / "written/code/train.sh").read_text(),
        "edited.txt": "in a second layer\n",
    }


def tables(path):
    """Every row of the database, by table and column."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        db.row_factory = sqlite3.Row
        names = [row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
        return {name: [dict(row) for row in db.execute(f"SELECT * FROM {name}")] for name in names}


async def test_the_database_keeps_every_row(copy, services):
    before = tables(FROZEN / "home/state.db")
    # The release never writes to `billed`, which is there for the keepers of still earlier ones.
    assert [name for name, rows in before.items() if not rows] == ["billed"]
    assert await services.database.query("PRAGMA integrity_check") == [("ok",)]
    await services.database.close()
    assert lost(before, tables(copy / "home/state.db")) == []


async def test_the_documents_in_the_database(services):
    rows = tables(FROZEN / "home/state.db")
    known = await services.inventory.remembered("emulated-project")
    slices = {each.slice.ref.name: each.slice for each in known.known}
    assert set(slices) == {"live", "shared", "evicted", "pods"}
    for row in rows["slices"]:
        assert lost(json.loads(row["slice"]), plain(slices[row["name"]])) == []
    for row in rows["events"]:
        (event,) = (
            event
            for event in await services.archive.events(row["run"])
            if not lost(json.loads(row["event"]), plain(event))
        )
        assert event.text


@pytest.mark.parametrize(
    ("pattern", "count", "read"),
    [
        ("status/*", 2, lambda data: wire.decode(wire.BucketStatus, json.loads(data))),
        ("events/*/*", 5, lambda data: wire.decode(wire.Event, json.loads(data))),
        ("keepers/*", 2, msgspec.json.Decoder(Heartbeat).decode),
        ("spend/brief.json", 1, msgspec.json.Decoder(spend._Settings).decode),
        ("spend/*/*", 1, msgspec.json.Decoder(shared_ledger.Page).decode),
    ],
)
def test_a_buckets_documents(pattern, count, read):
    paths = list((FROZEN / "bucket").glob(pattern))
    assert len(paths) == count
    for path in paths:
        assert lost(stored(path), plain(read(path.read_bytes()))) == []


def test_a_buckets_orders():
    (orders,) = map(stored, FROZEN.glob("bucket/orders/*"))
    run = wire.decode(wire.Assignment, orders["run"])
    assert lost(orders["run"], plain(run)) == []
    assert (run.name, run.first_attempt, run.past.saved, run.guard.budget) == ("shared", 2, 10, 300)


@pytest.mark.parametrize("worker", [0, 1])
def test_a_hosts_state(copy, worker):
    root = copy / f"worker-{worker}"
    layout = Layout(str(root))
    remembered = RealHost(layout, "bundle").load_state()
    assert lost(stored(root / "agent.json", "format"), plain(remembered)) == []
    run, order = remembered.run, remembered.order
    assert (run.name, run.worker, order.phase, order.attempt) == ("shared", worker, "running", 2)
    counted = stored(root / "meter.json")["seconds"]
    assert 0 < counted <= Meter(layout, run).seconds() < counted + 60


@pytest.mark.parametrize(("worker", "suffix"), [(0, ""), (1, ""), (0, TIMELINE)])
def test_a_hosts_journals_are_read_and_carried_on(copy, worker, suffix):
    run = stored(copy / f"worker-{worker}/agent.json")["run"]["run_id"]
    folder = copy / f"worker-{worker}/journals/{run}{suffix}"
    (segment,) = folder.glob("*.v1")
    written = [tuple(json.loads(line)) for line in segment.read_text().splitlines()]
    assert journal.Reader(str(folder)).read() == written
    if not suffix:
        lines = {(stream, text) for *_, stream, text in written}
        assert {
            ("stdout", "step 15 | loss 5.5"),
            ("stderr", f"naïve ✓ from worker {worker}"),
        } < lines
    writer = journal.Writer(str(folder), 3)
    writer.append("stdout", ["one more"])
    writer.close()
    ((number, _, *rest),) = journal.Reader(str(folder), len(written)).read()
    assert (number, *rest) == (len(written) + 1, 3, "stdout", "one more")
