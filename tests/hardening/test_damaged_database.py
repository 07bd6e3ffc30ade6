"""A damaged state.db loses only what is damaged, and says so once."""

import asyncio
import json
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.waiting import eventually
from tpudeck import Settings, TpudeckError
from tpudeck.logs.archive import Archive, Source
from tpudeck.store import schema
from tpudeck.store.database import Database
from tpudeck.store.files import take_notes

PAGE, EVENTS = 4096, 600
ALL_EVENTS = "SELECT id, event FROM events NOT INDEXED"
WRITER = """
import asyncio, itertools, pathlib, sys
from tpudeck.store.database import Database

async def main(path):
    database = Database(path)
    for n in itertools.count():
        if path.with_name("enough").exists():
            return print(n)
        await database.query("INSERT INTO host_keys VALUES ('busy', ?, '')", n)
        await asyncio.sleep(0.001)

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


@pytest.fixture
def path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        schema.migrate(db)
        db.execute("INSERT INTO host_keys VALUES ('box', 0, 'key')")
        rows = [(n, json.dumps(f"event {n:04} " + "x" * 100)) for n in range(EVENTS)]
        db.executemany("INSERT INTO events VALUES ('run', ?, ?)", rows)
    return tmp_path / "state.db"


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def spoil_page_of(path, text):
    """Returns what the page held."""
    content = path.read_bytes()
    at = content.rindex(text) // PAGE * PAGE
    overwrite(path, at, random.Random(at).randbytes(PAGE))
    return content[at : at + PAGE]


async def query(path, sql=ALL_EVENTS):
    database = Database(path)
    try:
        return await database.query(sql)
    finally:
        await database.close()


def numbers(rows):
    return sorted(int(row[0]) for row in rows)


def events_outside(spoiled):
    return [n for n in range(EVENTS) if b"event %04d" % n not in spoiled]


async def test_only_the_rows_of_damaged_pages_are_lost_and_the_file_is_kept(path):
    spoiled = b"".join(spoil_page_of(path, b"event %04d" % n) for n in (100, 170, 400))
    damaged = path.read_bytes()
    assert numbers(await query(path)) == events_outside(spoiled)
    assert await query(path, "SELECT keys FROM host_keys") == [("key",)]
    assert await query(path, "PRAGMA integrity_check") == [("ok",)]
    (note,) = take_notes(path.parent)
    (kept,) = path.parent.glob("state.db.damaged-*-????")
    assert "Lost: some of history." in note and kept.name in note
    assert kept.read_bytes() == damaged and path.stat().st_mode & 0o777 == 0o600
    assert take_notes(path.parent) == []


async def test_a_file_that_is_cut_short_keeps_its_beginning(path):
    content = path.read_bytes()
    path.write_bytes(content[: -5 * PAGE])
    assert numbers(await query(path)) == events_outside(content[-5 * PAGE :])


def spoil_format(path):
    """Damage that every use of the file notices, and that costs no row."""
    overwrite(path, 60, b"junk")


@pytest.mark.parametrize("noise", [bytes(4), b"junk"])
async def test_a_damaged_format_number_loses_nothing(path, noise):
    overwrite(path, 60, noise)
    assert len(await query(path)) == EVENTS
    assert "Every row" in take_notes(path.parent)[0]


@pytest.mark.parametrize("size", [100, 512, PAGE, 10 * PAGE])
async def test_a_file_that_sqlite_cannot_open_is_kept_and_all_is_said_to_be_lost(path, size):
    overwrite(path, 0, random.Random(0).randbytes(size))
    damaged = path.read_bytes()
    assert await query(path) == []
    (note,), (kept,) = take_notes(path.parent), path.parent.glob("state.db.damaged-*-????")
    assert "None of it could be read" in note and "history, copied logs, past spend" in note
    assert kept.read_bytes() == damaged and kept.name in note


# What the user is told of each table. The last two are no part of the schema yet.
WORDS = {
    "slices": "the last known slices", "host_keys": "host keys", "prices": "prices",
    "price_failure": "prices", "events": "history", "journals": "copied logs",
    "chunks": "copied logs", "chunk_lines": "copied logs", "stretches": "past spend",
    "voided": "past spend", "running": "past spend", "watched": "past spend",
    "billed": "past spend", "spend_memos": "past spend", "workloads": "workloads",
    "pod_logs": "pod logs", "sweeps": "the table sweeps", "pools": "the table pools",
}  # fmt: skip


@pytest.fixture
def full(tmp_path):
    """A database with three rows in every table, whichever there are."""
    with closing(sqlite3.connect(tmp_path / "state.db")) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        schema.migrate(db)
        db.execute("CREATE TABLE sweeps (id INTEGER, event TEXT)")
        db.execute("CREATE TABLE pools (name TEXT PRIMARY KEY, size) WITHOUT ROWID")
        for table in set(contents(db)):
            width = len(db.execute(f"SELECT * FROM {table}").description)
            rows = [(n,) * width for n in (1, 2, 3)]
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)
        db.execute("UPDATE sweeps SET event = 'not JSON'")
    return tmp_path / "state.db"


def contents(db):
    """All but the sums, which a repair has worked out afresh."""
    listed = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    names = {name for (name,) in listed} - {"books", "sqlite_sequence"}
    return {name: db.execute(f"SELECT * FROM {name} NOT INDEXED").fetchall() for name in names}


async def everything(path):
    database = Database(path)
    try:
        return await database.read(contents)
    finally:
        await database.close()


def schema_pages(path):
    """Those that list the tables, without which SQLite finds none. All others are roots here."""
    with closing(sqlite3.connect(path)) as db:
        roots = {page - 1 for (page,) in db.execute("SELECT rootpage FROM sqlite_master")}
    return set(range(path.stat().st_size // PAGE)) - roots


async def test_whichever_page_is_damaged_what_is_lost_is_named_and_all_else_is_kept(full):
    sound, content, hit = await everything(full), full.read_bytes(), set()
    for page in set(range(len(content) // PAGE)) - schema_pages(full):
        (copy := full.parent / str(page) / "state.db").parent.mkdir()
        copy.write_bytes(content)
        overwrite(copy, page * PAGE, random.Random(page).randbytes(PAGE))
        found = await everything(copy)
        changed = {table for table in sound if found[table] != sound[table]}
        named = {WORDS.get(table, f"the table {table}") for table in changed}
        note = "".join(take_notes(copy.parent))
        assert len(named) <= 1 and all(what in note for what in named), (page, changed, note)
        assert note.count("some of ") + note.count("all of ") == len(named), (page, changed, note)
        hit |= changed
    assert hit == sound.keys()


async def test_a_repair_copies_every_table(full):
    sound = await everything(full)
    spoil_format(full)
    assert await everything(full) == sound and all(len(rows) == 3 for rows in sound.values())
    assert "Every row" in take_notes(full.parent)[0]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        ("UPDATE workloads SET news = '{\"prog' WHERE run = '2'", "some of past workloads"),
        ("UPDATE pod_logs SET place = '{'", "all of the record of copied pod logs"),
        ("UPDATE chunk_lines SET lines = '{'", "all of copied logs"),
    ],
)
async def test_a_loss_is_called_some_or_all_by_what_is_left(full, spoil, said):
    await query(full, spoil)
    spoil_format(full)
    await everything(full)
    assert f"Lost: {said}." in take_notes(full.parent)[0]


async def test_logs_that_are_spoiled_inside_a_row_cost_one_chunk(tmp_path):
    path, source = tmp_path / "state.db", Source("run", "disk", 0)
    database = Database(path)
    await Archive(database).add(
        source, [(n, 1.0, 1, "stdout", f"line {n}.") for n in range(1, 769)]
    )
    await database.close()
    # Some builds of SQLite leave a stale copy of a row in a page's free space.
    for found in re.finditer(rb"line 300\.", path.read_bytes()):
        overwrite(path, found.start(), b'\xff\0"]]')
    database = Database(path)
    found = [entry async for page in Archive(database).pages("run").scan() for entry in page]
    await database.close()
    assert [entry.number for entry in found] == [*range(1, 257), *range(513, 769)]
    assert "some of copied logs" in take_notes(tmp_path)[0]


async def test_a_mistaken_query_is_not_taken_for_damage(path):
    with pytest.raises(TpudeckError, match="no such table"):
        await query(path, "SELECT * FROM nowhere")
    assert not take_notes(path.parent) and not list(path.parent.glob("*damaged*"))


async def test_a_process_that_is_writing_meanwhile_loses_no_row_and_one_repair_serves_all(path):
    spoiled = spoil_page_of(path, b"event 0300")
    writer = subprocess.Popen([sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE)
    onlooker = Database(path)

    async def written():
        return (await onlooker.query("SELECT count(*) FROM host_keys WHERE keys = ''"))[0][0]

    async def has_written_more(than):
        return await written() > than + 20

    try:
        await eventually(written, "the other process to write")
        for rows in await asyncio.gather(*(query(path) for _ in range(4))):
            assert numbers(rows) == events_outside(spoiled)
        so_far = await written()
        await eventually(lambda: has_written_more(so_far), "it to write to the new file")
    finally:
        path.with_name("enough").touch()
        acknowledged = writer.communicate()[0]
    assert await written() == int(acknowledged)
    await onlooker.close()
    assert len(take_notes(path.parent)) == 1
    assert await query(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_command_works_at_once_and_warns_once(lab, path):
    home = Settings.load().home
    home.mkdir(exist_ok=True)
    overwrite(path.replace(home / "state.db"), 0, bytes(16))
    assert lab("list").stderr.count("state.db was damaged") == 1
    assert take_notes(home) == []


def test_a_run_goes_on_and_is_listed_when_nothing_of_the_file_can_be_read(lab):
    lab.up("box", "v4-8")
    lab("run", "box", "echo still here; sleep 600")
    run = lab.json("status", "box")["run"]["id"]
    lab.stop_keeper()
    path = Settings.load().home / "state.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    overwrite(path, 0, bytes(PAGE))
    assert "None of it could be read" in lab("list").stderr
    after = lab.json("status", "box")["run"]
    assert (after["id"], after["state"]) == (run, "running")
    assert "still here" in lab("logs", "box", "--no-follow").stdout
