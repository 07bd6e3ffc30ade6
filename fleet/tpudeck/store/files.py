"""Private files that several processes share."""

import errno
import fcntl
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tpudeck.errors import DiskFull, TpudeckError

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_ROOM = 256 * 1024  # with less, the next few writes would fill the disk again


def write_private(path: Path, data: bytes, later_than: int = 0) -> None:
    """Replace the file whole, readable by its owner alone, with a time later than the given ns."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if os.stat(draft).st_mtime_ns <= later_than:  # a coarse clock, or one set back
                os.utime(draft, ns=(later_than + 10**9,) * 2)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    except OSError as error:
        raise unwritable(path, error) from error


def is_full(folder: Path) -> bool:
    """Find out by trying a write, since free blocks say nothing of a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_ROOM))
            file.flush()
    except OSError as error:
        return error.errno in _NO_ROOM
    return False


def choose_temporary_folder() -> None:
    """Name one if Python finds none, as on a full disk. Importing asyncssh needs one."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        tempfile.tempdir = os.environ.get("TMPDIR", "/tmp")


def leave_note(home: Path, text: str) -> None:
    """Store a message for the user's next command, since a keeper has nobody to tell."""
    write_private(home / "notes" / str(time.time_ns()), text.encode(errors="replace"))


def take_notes(home: Path) -> list[str]:
    """Return the messages and delete them. Each goes to one process, however many ask."""
    notes = []
    for path in sorted((home / "notes").glob("[!.]*")):
        with suppress(OSError):
            text = path.read_text(encoding="utf-8", errors="replace")
            path.unlink()
            notes.append(text)
    return notes


def unwritable(path: Path, error: OSError) -> TpudeckError:
    if error.errno in _NO_ROOM:
        return DiskFull(f"Cannot write {path}: {error.strerror}. Free some disk space.")
    return TpudeckError(
        f"Cannot write {path}: {error.strerror}. Fix that, or set TPUDECK_HOME to another folder."
    )


class FileLock:
    """An exclusive lock, held until it is released or its process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None

    def acquire(self, wait: bool = False) -> bool:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise unwritable(self._path, error) from error
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            os.close(fd)
            return False
        self._fd = fd
        return True

    def is_held(self) -> bool:
        try:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared: two askers do not clash
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def __enter__(self) -> None:
        self.acquire(wait=True)

    def __exit__(self, *_: object) -> None:
        self.release()
