"""The released tpudeck, taken from this repository's history, to run beside today's."""

import os
import subprocess
from pathlib import Path

COMMIT = "edc6a19"
_REPOSITORY = Path(__file__).parents[2]
_PACKAGES = ("tui", "fleet", "agent", "trainer", "emulator")


def is_in_history():
    """False in a shallow clone or an unpacked archive."""
    look = ["git", "-C", _REPOSITORY, "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(look, capture_output=True).returncode == 0


def unpack(folder):
    """Put its sources in the folder. Returns the PYTHONPATH under which they hide today's."""
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "-C", _REPOSITORY, "archive", COMMIT])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    paths = [*(folder / package for package in _PACKAGES), folder / "tests/support/guard"]
    return os.pathsep.join(map(str, paths))
