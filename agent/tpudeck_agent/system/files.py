"""Small state files, replaced whole so that a power cut leaves the old one or the new one."""

from __future__ import annotations

import errno
import json
import os

TYPE_CHECKING = False  # importing `typing` would slow every start of the runner
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
_BALLAST_BYTES = 64 * 1024
_BALLAST_FILES = 128


def read(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
    except (FileNotFoundError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def write(path: str, content: dict[str, Any]) -> None:
    data = json.dumps({**content, "format": FORMAT}).encode()
    while True:
        try:
            return replace(path, data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not drop_ballast(path):
                raise


def replace(path: str, data: bytes) -> None:
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def lay_ballast(folder: str) -> None:
    """Set space aside, to be given up piece by piece when state must be saved on a full disk."""
    try:
        os.makedirs(f"{folder}/ballast", exist_ok=True)
        for piece in set(map(str, range(_BALLAST_FILES))) - set(os.listdir(f"{folder}/ballast")):
            with open(f"{folder}/ballast/{piece}", "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
    except OSError:
        pass  # already full: what was laid will have to do


def drop_ballast(beside: str) -> bool:
    for piece in range(_BALLAST_FILES):
        try:
            os.unlink(f"{os.path.dirname(beside)}/ballast/{piece}")
        except FileNotFoundError:
            continue
        return True
    return False
