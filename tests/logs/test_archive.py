import random
import sqlite3
from importlib.resources import files

import pytest

from tests.logs.conftest import EARLIER, RUN
from tpudeck.logs import pages
from tpudeck.logs.archive import Archive, Source
from tpudeck.model.host_clocks import SECOND, Skew
from tpudeck.model.log_entries import END_OF_TIME, ERROR, WARNING, LogFilter
from tpudeck.store.database import Database


async def test_lines_merge_in_the_order_they_were_printed_though_a_clock_is_an_hour_out(hosts):
    await hosts.say(0, [(1, "a"), (4, "d")], skew=Skew(-0.02, 0.03))
    await hosts.say(1, [(3602, "b"), (3605, "e")], skew=Skew(3599.98, 3600.03))
    await hosts.say(2, [(-3597, "c")], skew=Skew(-3600.02, -3599.97))
    assert await hosts.texts() == list("abcde")


async def test_hosts_that_agree_are_not_pulled_apart_by_our_own_measurements(hosts):
    await hosts.say(0, [(1.000, "a"), (1.002, "c")], skew=Skew(4.9, 5.3))
    await hosts.say(1, [(1.001, "b"), (1.003, "d")], skew=Skew(4.7, 5.2))
    assert await hosts.texts() == list("abcd")


async def test_a_clock_that_is_set_back_leaves_its_workers_lines_in_order(hosts):
    await hosts.say(0, [(100, "a"), (101, "b"), (41, "c")])
    await hosts.say(0, [(5, "d"), (6, "e")])
    assert await hosts.texts() == list("abcde")


def test_a_measurement_narrows_the_skew_until_the_clock_steps():
    assert Skew(1, 3).refining(Skew(2, 9)) == (2, 3)
    assert Skew(60, 61).refining(Skew(2, 3)) == (60, 61)


@pytest.mark.parametrize("seed", range(5))
async def test_batches_that_overlap_and_jump_ahead_give_every_line_once_in_order(hosts, seed):
    dice = random.Random(seed)
    records = hosts.records(0, [(n // 700, f"line {n}") for n in range(3000)])
    copied = 0
    while copied < len(records):
        after = dice.choice([dice.randrange(len(records)), max(copied - dice.randrange(50), 0)])
        batch = records[after : after + dice.randrange(1, 400)]
        copied = (await hosts.copy(0, batch, ahead=after > copied)).copied
    assert await hosts.texts() == [record[4] for record in records]


async def test_the_newest_lines_can_come_first_and_a_follower_still_misses_none(hosts):
    records = hosts.records(0, [(0, f"line {n}") for n in range(9)])
    await hosts.copy(0, records[:3])
    await hosts.copy(0, records[6:], ahead=True)
    reader = hosts.archive.pages(RUN)
    before, cursors = await reader.following({})
    await hosts.copy(0, records[3:7])
    after, _ = await reader.following(cursors)
    assert len(before) == 3
    assert sorted(entry.number for entry in before + after) == list(range(1, 10))
    assert await hosts.texts() == [record[4] for record in records]


async def test_pages_cover_the_run_exactly_in_both_directions(hosts, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 2000)
    dice = random.Random(1)
    for worker in range(5):
        for batch in range(40):
            times = sorted(batch * 3 + dice.randrange(30) / 10 for _ in range(dice.randint(1, 30)))
            await hosts.say(worker, [(at, "text") for at in times])
    reader, whole = hosts.archive.pages(RUN), await hosts.entries()
    backwards = [page async for page in reader.scan(END_OF_TIME, backwards=True)]
    assert len(backwards) > 10
    assert whole == sorted(set(whole))
    assert len(whole) == sum(journal.head for journal in await hosts.archive.journals(RUN))
    assert [entry for page in reversed(backwards) for entry in page] == whole
    for count in (1, 50, 1000, 10**6):
        assert [entry async for page in reader.tail(count) for entry in page] == whole[-count:]


async def test_filters_choose_by_worker_level_attempt_and_text(hosts):
    await hosts.say(0, [(1, "fine"), (2, "UserWarning: hm"), (3, 'a "\x1b[31mR\x1b[0med" 100% é')])
    await hosts.say(1, [(4, "ValueError: no"), (5, "half \ud83d a pair")], attempt=2)
    assert await hosts.texts(LogFilter(level=WARNING)) == ["UserWarning: hm", "ValueError: no"]
    assert await hosts.texts(LogFilter(attempt=2)) == ["ValueError: no", "half ? a pair"]
    assert await hosts.texts(LogFilter(frozenset([0]), ERROR)) == []
    for text, found in {'"red" 100% é': 1, "error": 1, "ERROR": 0, "f_ne": 0}.items():
        assert len(await hosts.texts(LogFilter(text=text))) == found


async def test_a_second_process_leaves_the_copying_to_the_first_unless_that_only_reads(
    hosts, tmp_path
):
    keeper = Archive(database := Database(tmp_path / "state.db"))
    journal = await hosts.copy(0, hosts.records(0, [(1, "a")]), claim=True)
    assert keeper.claimed_by_another(journal) and not hosts.archive.claimed_by_another(journal)
    assert not keeper.claimed_by_another(journal._replace(claimed=journal.claimed - 60))
    hosts.archive.defer_to_keepers()
    journal = await hosts.copy(1, hosts.records(1, [(1, "a")]), claim=True)
    assert not keeper.claimed_by_another(journal)
    await database.close()


async def test_a_database_of_the_first_format_opens_whole_and_copying_carries_on(tmp_path):
    old = sqlite3.connect(tmp_path / "state.db")
    old.executescript((files("tpudeck.store") / "migrations/01-first.sql").read_text())
    texts = [*(f"line {n}" for n in range(998)), 'a "quote" \x1b[0m 灵\n', "KeyError: 'x'"]
    lines = [(EARLIER + n / 100, n % 2, 1, "stdout", text) for n, text in enumerate(texts)]
    with old:
        old.executemany(f"INSERT INTO lines VALUES (NULL, '{RUN}', ?, ?, ?, ?, ?)", lines)
        old.executemany(f"INSERT INTO journals VALUES ('{RUN}', 'd', ?, 500)", [(0,), (1,)])
        old.execute("PRAGMA user_version = 1")
    old.close()
    archive = Archive(database := Database(tmp_path / "state.db"))
    more = [(500, EARLIER, 1, "stdout", "again"), (501, EARLIER + 10, 1, "stdout", "new")]
    await archive.add(Source(RUN, "d", 0), more)
    entries = [entry async for page in archive.pages(RUN).scan() for entry in page]
    followed, _ = await archive.pages(RUN).following({})
    await database.close()
    kept = [(e.time / SECOND, e.worker, e.attempt, e.stream, e.text) for e in entries]
    assert kept == [*lines, (EARLIER + 10, 0, 1, "stdout", "new")]
    assert [entry.text for entry in entries if entry.level == ERROR] == ["KeyError: 'x'"]
    assert followed == entries
