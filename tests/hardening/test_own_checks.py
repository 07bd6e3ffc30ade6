"""The checks that every test runs under can fail."""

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
