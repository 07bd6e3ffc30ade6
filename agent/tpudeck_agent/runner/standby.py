"""Keep a runner waiting between jobs, which spares a relaunch sudo, systemctl and a new Python.

The end of its unit is what kills a job's strays, so it stands by only if the kernel says that the
job has left no process at all. While it does, it holds a lock of its own in place of the job's.
"""

import fcntl
import os
import select
import signal
import time
from collections.abc import Iterator

from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.system import files, processes
from tpudeck_agent.system.wakeup import Wakeup

_SECONDS = 10.0
_READ_BY_SYSTEMD = ("/etc/environment", "/etc/group", "/etc/passwd")


class Standby:
    """The runner's life around its jobs: its locks, its wake-up pipes and its signals."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.agent, self.wakeup = Wakeup(layout.agent_wakeup), Wakeup(layout.runner_wakeup)
        self.terminated = self.reused = False
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.wakeup.fd, warn_on_full_buffer=False)
        self._sees_strays = processes.adopt_orphans()
        self._first_stamps = self._stamps()

    def jobs(self) -> Iterator[files.Json]:
        """Yield each job, and hold its lock until the next is asked for."""
        layout, standby_lock = self._layout, None
        while True:
            lock = _lock(layout.runner_lock)
            os.set_inheritable(lock, True)
            if standby_lock is not None:
                os.close(standby_lock)
            job = files.read(layout.job)
            if not job or files.read(layout.outcome).get("id") == job["id"]:
                return
            yield job
            # A setup may change what a new process is given, in more ways than can be watched.
            if job["phase"] == "setup" or not (self._sees_strays and processes.is_childless()):
                return
            if not self._is_reusable():
                return
            try:
                standby_lock = _lock(layout.standby_lock)
            except OSError:  # a full disk
                return
            os.close(lock)
            self.agent.wake()
            if not self._wait_for_job(job["id"], standby_lock):
                return
            self.reused = True

    def _wait_for_job(self, last: str, standby_lock: int) -> bool:
        deadline = time.monotonic() + _SECONDS
        while files.read(self._layout.job).get("id") == last:
            left = deadline - time.monotonic()
            if left <= 0 or self.terminated or not os.fstat(standby_lock).st_nlink:
                return False
            select.select([self.wakeup.fd], [], [], left)
            self.wakeup.clear()
        return self._is_reusable()

    def _on_sigterm(self, *_: object) -> None:
        self.terminated = True

    def _is_reusable(self) -> bool:
        return not self.terminated and self._stamps() == self._first_stamps

    def _stamps(self) -> list[tuple[int, int] | None]:
        """Stamp the files whose change would make a new runner differ from this one."""
        return [_stamp(path) for path in (self._layout.current, *_READ_BY_SYSTEMD)]


def _lock(path: str) -> int:
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
