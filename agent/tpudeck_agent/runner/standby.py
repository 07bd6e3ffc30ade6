"""Between two jobs a runner stands by, which spares a relaunch sudo, systemctl and a new Python.

The end of its unit is what kills a job's strays, so it stands by only if the kernel says that the
job has left no process at all. While it does, it holds a lock of its own in place of the job's.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import time

from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.system import files, processes
from tpudeck_agent.system.wakeup import Bell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_SECONDS = 10.0
_READ_BY_SYSTEMD = ("/etc/environment", "/etc/group", "/etc/passwd")


class Standby:
    """The runner's life around its jobs: its locks, its bells and its signals."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.agent, self.bell = Bell(layout.agent_bell), Bell(layout.runner_bell)
        self.noticed = self.reused = False
        signal.signal(signal.SIGTERM, self._on_notice)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.bell.fd, warn_on_full_buffer=False)
        self._post: int | None = None
        self._sees_strays = processes.adopt_orphans()
        self._began_with = self._circumstances()

    def jobs(self) -> Iterator[dict[str, Any]]:
        """Each is to be run before the next is asked for. The job's lock is held meanwhile."""
        layout = self._layout
        while True:
            lock = os.open(layout.runner_lock, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.set_inheritable(lock, True)
            self._leave_post()
            job = files.read(layout.job)
            if not job or (files.read(layout.outcome) or {}).get("id") == job["id"]:
                return
            yield job
            # A setup may change what a new process is given, in more ways than can be watched.
            if job["phase"] == "setup" or not (self._sees_strays and processes.is_childless()):
                return
            if not (self._is_fit() and self._take_post()):
                return
            os.close(lock)
            self.agent.ring()
            if not self._is_called(job["id"]):
                return
            self.reused = True

    def _take_post(self) -> bool:
        with contextlib.suppress(OSError):  # a full disk
            self._post = os.open(_path(self._layout), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._post, fcntl.LOCK_EX)
            return True
        return False

    def _leave_post(self) -> None:
        if self._post is not None:
            os.close(self._post)
            self._post = None

    def _is_called(self, last: str) -> bool:
        assert self._post is not None
        deadline = time.monotonic() + _SECONDS
        while (files.read(self._layout.job) or {}).get("id") == last:
            left = deadline - time.monotonic()
            if left <= 0 or self.noticed or not os.fstat(self._post).st_nlink:
                return False
            select.select([self.bell.fd], [], [], left)
            self.bell.clear()
        return self._is_fit()

    def _on_notice(self, *_: object) -> None:
        self.noticed = True

    def _is_fit(self) -> bool:
        return not self.noticed and self._circumstances() == self._began_with

    def _circumstances(self) -> list[tuple[int, int] | None]:
        """What would make a new runner differ from this one: an upgrade, or its settings."""
        return [_look(path) for path in (self._layout.current, *_READ_BY_SYSTEMD)]


def is_manned(layout: Layout) -> bool:
    try:
        with open(_path(layout), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def dismiss(layout: Layout, bell: Bell) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(layout))
        bell.ring()


def _path(layout: Layout) -> str:
    return f"{layout.root}/standby.lock"


def _look(path: str) -> tuple[int, int] | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
