"""Named pieces of data with generations, in a folder or in a bucket. Every call blocks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from tpudeck.store.files import FileLock, unwritable, write_private

MARKS = "stopped", "deleting"  # the fields of a record by which a person ends a run
_TICK = 2 * 10**9  # the coarsest file times, in ns


class Blobs(Protocol):
    def listing(self, prefix: str, start: str = "") -> dict[str, int]:
        """Return the names from `start` on, with their generations."""

    def read(self, name: str) -> tuple[bytes, int] | None: ...

    def write(self, name: str, data: bytes, if_generation: int | None = None) -> int | None:
        """Return the new generation, or None if the old was not `if_generation` (0: absent)."""

    def describe(self, name: str) -> str: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def listing(self, prefix: str, start: str = "") -> dict[str, int]:
        names = (f"{prefix}{path.name}" for path in (self._root / prefix).glob("[!.]*"))
        return {name: self._generation(name) for name in names if name >= start}

    def read(self, name: str) -> tuple[bytes, int] | None:
        generation = self._generation(name)  # first, so that it is never newer than the data
        try:
            return (self._root / name).read_bytes(), generation
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes, if_generation: int | None = None) -> int | None:
        with FileLock(self._root / "locks" / "records"):
            before = self._generation(name)
            if if_generation not in (None, before):
                return None
            write_private(self._root / name, data, later_than=before)
            self._unmark(name, before)
            return self._generation(name)

    def mark(self, name: str, marks: Iterable[str], if_generation: int) -> int | None:
        """Like `write`, but start a generation with the same data and these marks.

        A mark is an empty file, which a full disk still takes.
        """
        with FileLock(self._root / "locks" / "records"):
            if self._generation(name) != if_generation:
                return None
            generation = if_generation + _TICK
            try:
                for mark in marks:
                    self._mark(name, generation, mark).touch(0o600)
                os.utime(self._root / name, ns=(generation, generation))
            except OSError as error:
                raise unwritable(self._root / name, error) from error
            self._unmark(name, if_generation)
            return generation

    def marks(self, name: str, generation: int) -> list[str]:
        return [mark for mark in MARKS if self._mark(name, generation, mark).exists()]

    def describe(self, name: str) -> str:
        return str(self._root / name)

    def _mark(self, name: str, generation: int, mark: str) -> Path:
        path = self._root / name
        return path.with_name(f".{path.name}.{generation}.{mark}")

    def _unmark(self, name: str, generation: int) -> None:
        for mark in MARKS:
            self._mark(name, generation, mark).unlink(missing_ok=True)

    def _generation(self, name: str) -> int:
        try:
            return (self._root / name).stat().st_mtime_ns
        except FileNotFoundError:
            return 0
