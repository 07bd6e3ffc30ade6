"""A jump of this machine's clock passes no time, and a sleep does."""

import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.support.lab import STEPPER, ZONE
from tpudeck import RunSpec, SliceSpec, clock

NOON = 1_800_000_000.25


@pytest.fixture
def laptop(monkeypatch):
    laptop = SimpleNamespace(true=NOON, error=0)
    laptop.hears = lambda: clock.set_by(formatdate(int(laptop.true), usegmt=True), clock.read())
    monkeypatch.setattr(clock, "_booted", None)
    monkeypatch.setattr(clock, "uptime", lambda: laptop.true - NOON + 500)
    monkeypatch.setattr(time, "time", lambda: laptop.true + laptop.error)
    return laptop


@pytest.mark.parametrize("jump", [-86400, -30, 30, 86400])
def test_a_jump_between_two_replies_is_no_time_and_a_sleep_is(laptop, jump):
    laptop.hears()
    laptop.error = jump
    assert clock.now() == NOON
    laptop.true += 8 * 3600
    assert clock.now() == NOON + 8 * 3600


@pytest.mark.parametrize("error", [-86400, 86400])
def test_the_first_reply_corrects_even_the_moment_at_which_it_was_asked_for(laptop, error):
    laptop.error = error
    asked = clock.read()
    laptop.hears()
    assert asked.time == pytest.approx(NOON, abs=1)


@pytest.mark.parametrize("date", ["", "soon"])
def test_a_reply_with_no_date_changes_nothing(laptop, date):
    clock.set_by(date, clock.read())
    assert clock.now() == NOON


async def test_jumps_add_nothing_to_the_ledger_or_to_a_budget(lab, fleet, monkeypatch):
    began, real = time.monotonic(), time.time
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    for jump in (-86400, 86400, -3600, 0):
        monkeypatch.setattr(time, "time", lambda jump=jump: real() + jump)
        if jump == -86400:
            await fleet.run("box", RunSpec(STEPPER, budget=50))
        view, cost = await fleet.status("box"), await fleet.cost()
        most = float(view.usd_per_hour) * (time.monotonic() - began + 3) / 3600
        assert 0 < cost.usd < most
        assert view.run.spent < most
