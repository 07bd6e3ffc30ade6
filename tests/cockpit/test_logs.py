"""A person reading logs in the cockpit. The lines are put straight into the archive."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.screen import shows, text_of
from tests.support.snapshots import NOW
from tests.support.snapshots import matches as is_like
from tests.support.stage import Stage, staged
from tests.support.waiting import eventually
from tpudeck import TpudeckError
from tpudeck.logs.archive import Source
from tpudeck.runs.log_feed import Feed
from tpudeck_tui.cockpit.app import Cockpit

STEPS = 3000
LAST = f"step {STEPS} |"


def output(worker):
    yield 1, "tpudeck", "attempt 1 starts"
    yield 1, "stdout", "\x1b[2J\x1b]0;title\x07\x1b[32mgreen\x1b[0m [bold]x[/] \ufffd 灵小柔\tend"
    yield 1, "stdout", "wide " * 30 + "far right" + "x" * 60_000
    for step in range(1, STEPS + 1):
        attempt, loss = 1 + (step > 100), "nan" if (worker, step) == (2, STEPS - 3) else "2.50"
        if (worker, step) == (1, 100):
            yield 1, "stderr", "Traceback (most recent call last):"
            yield 1, "stderr", '  File "train.py", line 7, in <module>'
            yield 1, "stderr", "ValueError: a bad batch"
        else:
            yield attempt, "stdout", f"step {step} | loss {loss} | dt 0.05{worker}s"


@pytest.fixture
def open_logs(tmp_path, monkeypatch, frozen):
    async def serve(feed):
        feed._answered.set()
        await asyncio.Future()

    monkeypatch.setattr(Feed, "serve", serve)
    monkeypatch.setattr(Feed, "complete", lambda _: asyncio.sleep(0, []))

    @asynccontextmanager
    async def opened(size=(80, 24), workers=range(4)):
        async with Stage(tmp_path, [staged("box", "v4-32", "us-central2-b", step=STEPS)]) as fleet:
            for worker in workers:
                records, at = [], NOW - STEPS - 60
                for number, (attempt, stream, text) in enumerate(output(worker), 1):
                    at += text.startswith(("step", "Traceback")) or 0.001
                    records.append((number, at + worker / 10, attempt, stream, text))
                await fleet._services.archive.add(Source("box", "disk", worker), records)
            async with Cockpit(fleet).run_test(size=size) as pilot:
                await shows(pilot.app, "us-central2-b" if size[0] > 80 else "box")
                await pilot.press("l")
                yield pilot

    return opened


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=str)
async def test_the_end_is_folded_and_the_odd_worker_marked(open_logs, size):
    async with open_logs(size) as pilot:
        await is_like(pilot, "logs-{}x{}".format(*size))
        await pilot.press("z")
        await shows(pilot.app, f"w3 ▏{LAST} loss 2.50 | dt 0.053s")


async def test_the_start_shows_odd_output_as_text_and_long_lines_wrap(open_logs):
    async with open_logs() as pilot:
        await pilot.press("g")
        await is_like(pilot, "logs-start-80x24")
        await pilot.press("w")
        await shows(pilot.app, "far")
        await pilot.press("w", "j", "c", "G")
        await shows(pilot.app, LAST)
        assert pilot.app.clipboard == "green [bold]x[/] \ufffd 灵小柔\tend"


async def test_searching_and_the_first_error_reach_back_through_the_run(open_logs):
    async with open_logs() as pilot:
        await shows(pilot.app, LAST)
        await pilot.press("e")
        await is_like(pilot, "logs-error-80x24")
        await pilot.press("/", *"00 |", "enter")
        await shows(pilot.app, "step 200 |")
        await pilot.press("n")
        await shows(pilot.app, "step 300 |")
        await pilot.press("/", *"far r", "enter")
        await shows(pilot.app, "wide far right")
        await shows(pilot.app, "Went on from the start")
        await pilot.press("/", *"absent", "enter")
        await shows(pilot.app, "No line has 'absent'")


async def test_a_filter_narrows_what_is_shown_and_saved(open_logs, tmp_path):
    async with open_logs() as pilot:
        await pilot.press("f", *"w9", "enter")
        await shows(pilot.app, "This run has no worker 9. Its last is 3.")
        await pilot.press("ctrl+u", *"error a2", "enter")
        await shows(pilot.app, "No line matches level:error attempt:2. Press f to change")
        await pilot.press("f", "backspace", "1", "enter")
        await shows(pilot.app, "ValueError: a bad batch")
        for outcome in ("Saved 3 lines", "File exists. Give another name"):
            await pilot.press("ctrl+s")
            pilot.app.page.prompt.text = str(tmp_path / "errors.log")
            await pilot.press("enter")
            await shows(pilot.app, outcome)
        assert (tmp_path / "errors.log").read_text().endswith(" w1 | ValueError: a bad batch\n")
        await pilot.press("escape", "escape")
        await shows(pilot.app, LAST)


async def test_a_pause_holds_the_screen_until_it_is_lifted(open_logs):
    async with open_logs() as pilot:
        await shows(pilot.app, LAST)
        await pilot.press("space")
        news = [(10**6, NOW - 5, 2, "stdout", "the latest")]
        await pilot.app.fleet._services.archive.add(Source("box", "disk", 0), news)
        rows = lambda: pilot.app.page.pane().scrollback.rows  # noqa: E731
        await eventually(lambda: rows()[-1].first.text == "the latest", "the line to be read")
        assert "the latest" not in text_of(pilot.app) and "paused" in text_of(pilot.app)
        await pilot.press("space")
        await shows(pilot.app, "the latest")


@pytest.mark.parametrize(("no_color", "styles"), [("", 2), ("1", 1)])
async def test_a_trainers_colours_show_unless_none_are_wanted(
    open_logs, monkeypatch, no_color, styles
):
    monkeypatch.setenv("NO_COLOR", no_color)
    async with open_logs(workers=[0]) as pilot:
        await pilot.press("g")
        await shows(pilot.app, "green [bold]x")
        line = pilot.app.page.pane().render_line(1)
        assert len({s.style for s in line if "green" in s.text or "[bold]" in s.text}) == styles


async def test_with_no_lines_or_a_failure_it_says_what_comes_next(open_logs, monkeypatch):
    async def fail(_):
        raise TpudeckError("The disk is full. Free some space.")

    async with open_logs(workers=[]) as pilot:
        await shows(pilot.app, "Nothing has been printed yet. Lines will appear here")
        await pilot.press("k", "e", "c", "space", "g", "escape")
        monkeypatch.setattr(Feed, "serve", fail)
        await pilot.press("l")
        await shows(pilot.app, "Free some space. Then go back, and open the logs again.")
