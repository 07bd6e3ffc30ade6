"""When a host says that it is idle."""

import time

from tpudeck_agent.system.health import HealthProbe


def test_a_host_is_idle_only_with_no_job_and_with_chips_that_are_free(tmp_path, monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setenv("TPUDECK_LOCK_FILE", str(tmp_path / "lock"))
    monkeypatch.setenv("TPUDECK_DEVICES", str(tmp_path / "accel*"))
    probe = HealthProbe(str(tmp_path))

    def idle_after(seconds, busy):
        probe.update(busy)
        now[0] += seconds
        return probe.read().idle_seconds

    assert idle_after(100, busy=False) is None  # it finds no chips
    (tmp_path / "accel0").touch()
    assert idle_after(100, busy=True) == 0
    probe.update(True)
    assert idle_after(100, busy=False) == 100
