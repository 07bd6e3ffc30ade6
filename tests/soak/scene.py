"""The run as seen from outside: its processes, its checkpoints and the API's traffic.

Nothing here asks tpudeck or the API, so it can neither help a recovery nor absorb a fault.
"""

import contextlib
import time
from pathlib import Path

import psutil

from tests.support.waiting import until

WORKERS = 2
PATIENCE = 150


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Scene:
    def __init__(self, emulator, run_name, steps):
        self._hosts = emulator.directory / "hosts"
        self._emulator = emulator
        self._checkpoints = emulator.bucket / run_name / "checkpoints"
        self._steps = steps
        self._gang, self._began_at = set(), 0

    def processes(self, *words):
        """Those that work in a folder on this emulator's hosts and have these arguments."""
        found = []
        for process in psutil.process_iter(["cwd"]):
            with contextlib.suppress(psutil.NoSuchProcess):
                on_host = Path(process.info["cwd"] or "/").is_relative_to(self._hosts)
                if on_host and set(words) <= set(process.cmdline()):
                    found.append(process)
        return found

    def trainers(self):
        """By worker. A child that a trainer has just forked has its arguments, but is younger."""
        found = {}
        processes = self.processes("-m", "tpudeck_trainer")
        for process in sorted(processes, key=psutil.Process.create_time):
            with contextlib.suppress(psutil.NoSuchProcess, KeyError):
                found.setdefault(int(process.environ()["TPUDECK_WORKER"]), process)
        return found

    def agents(self):
        return self.processes("serve")

    def saved(self):
        names = (path.name for path in self._checkpoints.glob("*"))
        return max(map(int, filter(str.isdecimal, names)), default=0)

    def moment(self):
        """An attempt counts as starting up until its first checkpoint."""
        gang, saved = set(self.trainers().values()), self.saved()
        if gang != self._gang:
            self._gang, self._began_at = gang, saved
        if len(gang) < WORKERS:
            return "recovery"
        return "training" if saved > self._began_at else "start-up"

    def calls(self, since):
        """Those made from this machine rather than from a host."""
        calls = self._emulator.traffic()
        return [call for call in calls if call["caller"] == "user" and call["time"] > since]

    def wait(self, condition, what):
        def met():
            self.moment()
            assert self.saved() < self._steps, f"the run finished early, during the wait for {what}"
            return condition() or time.sleep(0.15)

        return until(met, what, PATIENCE)

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= end, "the next fault")
