"""Private files that several processes share."""

import fcntl
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tpudeck.errors import TpudeckError


def write_private(path: Path, data: bytes, later_than: int = 0) -> None:
    """Replace the file whole, readable by its owner alone, with a time later than the given ns."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
        if os.stat(draft.name).st_mtime_ns <= later_than:  # a coarse clock, or one set back
            os.utime(draft.name, ns=(later_than + 10**9,) * 2)
        os.replace(draft.name, path)
    except OSError as error:
        raise _unwritable(path, error) from error


def leave_note(home: Path, text: str) -> None:
    """For the user, who may not be there: the process that has news can be a keeper."""
    write_private(home / "notes" / str(time.time_ns()), text.encode(errors="replace"))


def take_notes(home: Path) -> list[str]:
    """Each is given out once, however many processes ask."""
    notes = []
    for path in sorted((home / "notes").glob("[!.]*")):
        with suppress(OSError):
            text = path.read_text(encoding="utf-8", errors="replace")
            path.unlink()
            notes.append(text)
    return notes


def _unwritable(path: Path, error: OSError) -> TpudeckError:
    return TpudeckError(
        f"Cannot write {path}: {error.strerror}. Fix that, or set TPUDECK_HOME to another folder."
    )


class FileLock:
    """Held until it is released or its process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None

    def acquire(self, wait: bool = False) -> bool:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise _unwritable(self._path, error) from error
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
