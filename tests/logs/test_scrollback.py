import asyncio
import time

import pytest

from tests.logs.conftest import EARLIER, RUN
from tests.support.waiting import eventually
from tpudeck.concurrency import cancel
from tpudeck.logs import pages, scrollback, window
from tpudeck.logs.scrollback import Scrollback
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import LogFilter

STEPS, WORKERS = 3000, 4


@pytest.fixture
async def log(hosts, monkeypatch):
    """A run some twenty times the size of what may be in memory."""
    monkeypatch.setattr(window, "_MOST_ROWS", 250)
    monkeypatch.setattr(pages, "_PAGE_BYTES", 20_000)
    for worker in range(WORKERS):
        lines = [(step + worker / 10, f"step {step} | loss 2.5") for step in range(STEPS)]
        if worker == 2:
            lines[700] = (700.2, "ValueError: the needle")
        await hosts.say(worker, lines)
    log = Scrollback(hosts.archive, RUN, WORKERS, LogFilter())
    serving = asyncio.create_task(log.serve(lambda: None))
    await rests_on(log, f"step {STEPS - 1} ")
    yield log
    assert not serving.done()
    await cancel(serving)


async def rests_on(log, text):
    def there():
        return not log.loading and log.rows and text in log.rows[log.index].first.text

    await eventually(there, f"the cursor to be on {text!r}", 20)
    return log.rows[log.index]


async def test_scrolling_passes_every_row_of_the_run_whole_with_few_in_memory(log):
    for direction in (-1, 1):
        seen, most = {}, 0
        while len(seen) < STEPS:
            row = log.rows[log.index]
            if 100 < log.index < len(log.rows) - 100 or not 150 < row.first.number < STEPS - 150:
                if row.first.text.startswith("step"):
                    seen[row.first.number] = len(row.entries)
                log.move(direction)
            most = max(most, len(log.rows))
            await asyncio.sleep(0)
        assert {n: count for n, count in seen.items() if count != WORKERS} == {701: WORKERS - 1}
        assert most < STEPS / 3


async def test_search_goes_through_the_whole_run_and_visits_a_folded_row_once(log):
    assert await log.find("needle", backwards=True)
    await rests_on(log, "the needle")
    assert log.is_odd(log.index)
    for step in (710, 711, 712):
        await log.find("step 71")
        await rests_on(log, f"step {step} ")
    await log.find("step 71", backwards=True)
    assert len((await rests_on(log, "step 711 ")).entries) == WORKERS
    assert await log.find("step 5 ")  # round the end
    await rests_on(log, "step 5 ")
    assert await log.find("haystack") is None


async def test_filters_and_unfolding_keep_the_moment(log):
    assert await log.first_error()
    await rests_on(log, "ValueError")
    log.show(LogFilter(frozenset([3])), folding=True)
    assert (await rests_on(log, "step 700 ")).first.worker == 3
    assert not await log.first_error()
    log.show(LogFilter(), folding=False)
    await rests_on(log, "ValueError")
    assert [row.first.worker for row in log.rows[log.index - 2 : log.index + 2]] == [0, 1, 2, 3]


async def test_a_pause_holds_still_while_lines_come_and_late_ones_take_their_place(log, hosts):
    log.move(-1)
    await hosts.say(0, [(STEPS + 1, "second"), (time.time() - EARLIER, "third")])
    await hosts.say(1, [(STEPS, "first")])
    await eventually(lambda: log.rows[-1].first.text == "third", "the new lines")
    assert [row.first.text for row in log.rows[-3:]] == ["first", "second", "third"]
    await rests_on(log, f"step {STEPS - 2} ")
    log.follow()
    await rests_on(log, "third")


@pytest.mark.parametrize("late", [0, 5])
async def test_a_flood_is_skipped_with_a_notice_and_stays_reachable(log, hosts, monkeypatch, late):
    monkeypatch.setattr(scrollback, "_SKIP_SHOWN", 3600 * SECOND)  # however slow the machine is
    start = time.time() - EARLIER - late
    await hosts.say(0, [(start + n / 1e5, f"flood {n}") for n in range(20_000)])
    await rests_on(log, "flood 19999")
    assert log.skipping
    await log.find("flood 5000", backwards=True)
    await rests_on(log, "flood 5000")
