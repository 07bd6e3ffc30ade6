"""A host counts the time for which it was up, and no other."""

import time
from types import SimpleNamespace

import pytest

from tests.guards.test_rules import RUN
from tpudeck_agent.limits import meter
from tpudeck_agent.protocol.layout import Layout


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = SimpleNamespace(uptime=1000.0, wall=2e9, boot=tmp_path / "boot_id")
    host.boot.write_text("first")
    host.meter = lambda: meter.Meter(Layout(str(tmp_path)), RUN)
    monkeypatch.setattr(meter, "_BOOT_ID", host.boot)
    monkeypatch.setattr(time, "monotonic", lambda: host.uptime)
    monkeypatch.setattr(time, "time", lambda: host.wall)
    first = host.meter()
    host.uptime, host.wall = host.uptime + 100, host.wall + 100
    assert first.seconds() == 100
    return host


@pytest.mark.parametrize("jump", [-86400, -300, 300, 86400])
def test_a_jump_of_the_clock_across_a_restart_of_the_agent_adds_nothing(host, jump):
    host.uptime, host.wall = host.uptime + 5, host.wall + 5 + jump
    assert host.meter().seconds() == 105


def test_hours_without_an_agent_are_counted_since_the_host_was_billed(host):
    host.uptime, host.wall = host.uptime + 7200, host.wall + 7200
    assert host.meter().seconds() == 7300


@pytest.mark.parametrize("off", [120, 86400])
def test_a_stop_is_not_counted_and_the_boot_after_it_is(host, off):
    host.boot.write_text("second")
    host.uptime, host.wall = 40, host.wall + off + 40
    assert host.meter().seconds() == 140
