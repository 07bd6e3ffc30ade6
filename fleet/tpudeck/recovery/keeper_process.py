"""The one keeper of a tpudeck home: whether it is serving, and starting and stopping it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from tpudeck.config.settings import Settings
from tpudeck.errors import Conflict, DiskFull, TpudeckError
from tpudeck.store.files import FileLock, unwritable, write_private
from tpudeck.store.records import FORMAT

_PATIENCE = 30.0


class KeeperProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.home / "keeper"
        self._lock = FileLock(self._folder / "lock")
        self._pid_file = self._folder / "pid"
        self.log_file = self._folder / "log"

    def pid(self) -> int | None:
        """Return the serving keeper's id. The lock is the proof: a file outlives a killed one."""
        if not self._lock.is_held():
            return None
        try:
            return int(self._pid_file.read_text())
        except (OSError, ValueError):
            return next((pid for pid, _ in self._announced()), None)

    def reads(self) -> int:
        """Return the highest format of run record that the serving keeper reads, or 0 if none."""
        return dict(self._announced()).get(pid, 1) if (pid := self.pid()) else 0

    def is_outdated(self) -> bool:
        """Whether a keeper serves that cannot read what this version launches."""
        return 0 < self.reads() < FORMAT

    async def claim(self) -> None:
        if not await _until(self._lock.acquire, 1.0):  # `pid` holds the lock for an instant
            raise Conflict(
                f"A keeper is already serving, as process {self.pid()}."
                " `tpudeck keeper stop` ends it."
            )
        self._remove_names()
        try:  # in a file's name, for which even a full disk has room
            (self._folder / f"reads.{os.getpid()}.{FORMAT}").touch()
        except OSError as error:
            raise unwritable(self._folder, error) from error
        with contextlib.suppress(DiskFull):
            write_private(self._pid_file, str(os.getpid()).encode())

    def release(self) -> None:
        self._remove_names()
        self._lock.release()

    def _announced(self) -> list[tuple[int, int]]:
        names = (path.name.split(".") for path in self._folder.glob("reads.[0-9]*.[0-9]*"))
        return [(int(name[1]), int(name[2])) for name in names]

    def _remove_names(self) -> None:
        for path in (self._pid_file, *self._folder.glob("reads.*")):
            path.unlink(missing_ok=True)

    async def start(self, until_idle: bool = False) -> int:
        """Start one in the background, unless one of this version serves. Returns its id."""
        if pid := self.pid():
            if not self.is_outdated():
                return pid
            until_idle = until_idle and _leaves_when_idle(pid)
            await self._end(pid)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # -P: a folder called tpudeck where the user stands must not be imported instead.
        command = [sys.executable, "-P", "-m", "tpudeck.keeper"]
        with self.log_file.open("ab") as log:
            child = subprocess.Popen(
                [*command, "--until-idle"] if until_idle else command,
                env={**os.environ, "TPUDECK_HOME": str(self._settings.home)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=child.wait, daemon=True).start()
        await _until(lambda: bool(self.pid()) or child.returncode is not None, _PATIENCE)
        if pid := self.pid():
            return pid
        raise TpudeckError(f"The keeper did not start. {self.log_file} says why.")

    async def stop(self) -> bool:
        """End the keeper. Return whether one was serving."""
        if (pid := self.pid()) is None:
            return False
        await self._end(pid)
        return True

    async def _end(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        if not await _until(lambda: _has_ended(pid), _PATIENCE):
            raise TpudeckError(f"The keeper did not stop. End it with `kill -9 {pid}`.")


def _leaves_when_idle(pid: int) -> bool:
    import psutil  # here, to keep it out of every other command's start

    try:
        return "--until-idle" in psutil.Process(pid).cmdline()
    except psutil.Error:
        return True


def _has_ended(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return met
