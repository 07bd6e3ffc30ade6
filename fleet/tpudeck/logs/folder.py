"""Diagnose logs that came from anywhere."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tpudeck.errors import InvalidInput
from tpudeck.model.views import Why
from tpudeck_agent.diagnosis import diagnose
from tpudeck_agent.environment.text_files import open_text
from tpudeck_agent.runner.lines import MAX_CHARS

_NAME = re.compile(r"worker[-_]?(\d{1,6})\.(log|exit)", re.I)
_EXPECTED = "worker-0.log, worker-1.log and so on, and worker-N.exit where the status is known"


def diagnose_folder(folder: str | Path) -> Why:
    """Diagnose a folder of worker-N.log and, optionally, worker-N.exit; or one log file."""
    folder = Path(os.path.expanduser(folder))
    logs: dict[int, Iterator[str]] = {}
    exits: dict[int, int] = {}
    try:
        for worker, kind, path in _files(folder):
            if kind == "log":
                logs[worker] = _lines(path)
            elif status := "".join(_lines(path)).strip():
                if not re.fullmatch(r"[-+]?\d{1,4}", status):
                    raise InvalidInput(f"{path} should hold an exit status alone, such as 137.")
                exits[worker] = int(status)
        if not logs:
            raise InvalidInput(f"{folder} has no logs. It should hold {_EXPECTED}.")
        return Why(**vars(diagnose(logs, exits)))
    except OSError as error:
        raise InvalidInput(
            f"Cannot read {error.filename}: {error.strerror}. Give a folder with {_EXPECTED}."
        ) from None


def _files(folder: Path) -> list[tuple[int, str, Path]]:
    if folder.exists() and not folder.is_dir():
        return [(0, "log", folder)]
    found: dict[tuple[int, str], Path] = {}
    for path in sorted(folder.iterdir()):
        name = _NAME.fullmatch(path.name)
        if name and (other := found.setdefault((int(name[1]), name[2].lower()), path)) != path:
            raise InvalidInput(f"{other} and {path} are for the same worker. Remove one.")
    return [(worker, kind, path) for (worker, kind), path in found.items()]


def _lines(path: Path) -> Iterator[str]:
    with open_text(path, "replace") as text:
        while line := text.readline(MAX_CHARS):
            yield line
