"""This machine's disk is full: what a person ends stays ended, and nothing else is lost."""

import contextlib
import os
import resource
import sqlite3
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace

from tests.library.values import RECORD
from tests.support.lab import STEPPER
from tests.support.waiting import until
from tpudeck import Settings
from tpudeck.errors import DiskFull
from tpudeck.logs.archive import Archive, Source
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.run_state.status import with_state
from tpudeck.store.database import Database
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol.wire import Event

# Unlike a small file system, this limit needs no root. Empty files can still be made.
NO_ROOM, ROOM = (0, resource.RLIM_INFINITY), (resource.RLIM_INFINITY,) * 2


@contextlib.contextmanager
def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, NO_ROOM)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, ROOM)


@pytest.fixture
async def store(tmp_path):
    await (store := RunStore(tmp_path)).add(RECORD)
    return store


@pytest.mark.parametrize("wish", ["stopped", "deleting"])
async def test_a_request_to_end_a_run_reaches_every_other_process(store, tmp_path, wish):
    ended = replace(RECORD, **{wish: True})
    with full_disk():
        await RunStore(tmp_path).update("run1", lambda r: replace(r, **{wish: True}))
        assert await store.all() == [ended]
    assert await RunStore(tmp_path).all() == [ended]
    assert os.listdir(tmp_path / "runs") == ["run1.json"]
    assert f'"{wish}": true' in (tmp_path / "runs" / "run1.json").read_text()


async def test_a_request_can_be_taken_back(store, tmp_path):
    await store.update("run1", lambda r: replace(r, deleting=True))
    with full_disk():
        await store.update("run1", lambda r: replace(r, stopped=True))
        await store.update("run1", lambda r: replace(r, deleting=False))
        assert await RunStore(tmp_path).get("run1") == replace(RECORD, stopped=True)


@pytest.mark.parametrize("change", [{"lease": "mine"}, {"epoch": 1, "stopped": False}])
async def test_a_lease_or_a_restart_that_cannot_be_stored_is_refused(store, tmp_path, change):
    await store.update("run1", lambda r: replace(r, stopped=True))
    with full_disk(), pytest.raises(DiskFull, match="Free some disk space"):
        await store.update("run1", lambda r: replace(r, **change))
    assert await store.all() == [replace(RECORD, stopped=True)]
    assert os.listdir(tmp_path / "runs") == ["run1.json"]


async def test_an_ending_that_was_seen_meanwhile_is_written_when_there_is_room(store, tmp_path):
    with full_disk():
        seen = await store.observe(RECORD, lambda r: with_state(r, "succeeded", ""))
        assert await store.all() == [seen] and store.has_unsaved
    await store.all()
    assert await RunStore(tmp_path).all() == [seen] and not store.has_unsaved


async def test_the_database_works_from_memory_and_keeps_its_events_for_later(tmp_path):
    def event(name):
        return Event(name, "requested", name, 1)

    await Archive(earlier := Database(tmp_path / "state.db")).add_event("run", "a", event("a"))
    await earlier.close()
    archive = Archive(database := Database(tmp_path / "state.db"))
    lines = Source("run", "disk", 0), [(1, 1.0, 1, "stdout", "a line")]
    with full_disk():
        await archive.add_event("run", "b", event("b"))
        assert await archive.events("run") == [event("a"), event("b")]
        await archive.add(*lines)
        assert await database.reader.query("SELECT lines FROM chunks") == [(1,)]
        assert "is full" in database.problem and not await database.return_to_disk()
        archive.must_last = True
        with pytest.raises(DiskFull):
            await archive.add(*lines)
    assert await database.return_to_disk() and database.problem is None
    assert (await archive.add(*lines)).copied == 1
    await database.close()
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as file:
        assert file.execute("SELECT id FROM events").fetchall() == [("a",), ("b",)]


def test_commands_work_and_the_keeper_brings_back_only_what_is_still_wanted(lab):
    def without_room(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "tpudeck_tui", *arguments],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, NO_ROOM),
        )
        assert done.returncode == 0 and "is full" in done.stderr, done.stderr
        return done.stdout

    def states():
        return {s["name"]: (s["state"], s["run"]["state"]) for s in lab.json("list")}

    for name in ("kept", "killed", "deleted"):
        lab.up(name, "v4-8")
        lab("run", name, STEPPER)
    keeper = psutil.Process(KeeperProcess(Settings.load()).pid())
    keeper.rlimit(resource.RLIMIT_FSIZE, NO_ROOM)
    assert "| loss 2.5" in without_room("logs", "killed", "-n", "1", "--no-follow")
    keeper.suspend()  # so that it can learn of the two requests from the store alone
    try:
        without_room("kill", "killed", "--yes")
        for name in ("kept", "killed", "deleted"):
            lab.emulator.preempt(name)
        without_room("down", "deleted", "--yes")
    finally:
        keeper.resume()
    until(lambda: "preempted" in without_room("why", "kept"), "the preemption")
    assert "kept" in without_room("list") and "kept" in without_room("status", "kept")
    assert len(lab.requests("POST")) == 3

    keeper.rlimit(resource.RLIMIT_FSIZE, ROOM)
    wanted = {"kept": ("ready", "running")}
    until(lambda: states() == wanted, "the recovery", timeout=90, every=0.5)
    assert keeper.is_running() and len(lab.requests("POST")) == 4
    for name in ("killed", "deleted"):
        assert lab.json("wait", name, expect=1)["state"] == "stopped"
