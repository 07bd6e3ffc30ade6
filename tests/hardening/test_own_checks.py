"""The checks that every test runs under can fail."""

import os
import subprocess
import sys

import pytest

from tests.support.lab import STEPPER


def test_a_traceback_is_found_on_a_host_that_was_deleted(lab):
    lab.up("box", "v4-8", "--on-demand")
    lab("run", "box", STEPPER)
    (log,) = lab.emulator.directory.glob("hosts/*/var/log/tpudeck-agent*.log")
    with log.open("a") as file:
        file.write("Traceback (most recent call last):\n")
    lab("down", "box", "--yes")
    assert not log.exists()
    assert "Traceback" in lab.agents_said()
    (kept,) = lab.emulator.directory.glob(f"deleted-hosts/*/{log.name}")
    kept.unlink()  # or this test would fail the check as it ends


@pytest.mark.parametrize(("host", "is_refused"), [("127.8.9.1", False), ("192.0.2.1", True)])
def test_a_process_that_would_leave_loopback_is_stopped_and_recorded(tmp_path, host, is_refused):
    # Only the event that precedes a connection is raised, so nothing is sent anywhere.
    announce = f"import sys; sys.audit('socket.connect', None, ({host!r}, 80))"
    env = os.environ | {"LOOPBACK_GUARD_LOG": str(record := tmp_path / "record")}
    done = subprocess.run([sys.executable, "-c", announce], env=env, capture_output=True)
    assert (done.returncode != 0, record.exists()) == (is_refused, is_refused)
