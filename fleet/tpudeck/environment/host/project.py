"""What the project in the current folder says that it needs. Python 3.10 cannot read TOML."""

from __future__ import annotations

import collections
import itertools
import os
import re
from pathlib import Path
from typing import Any

from tpudeck.environment.host import uv
from tpudeck.environment.host.machine import Failed, say, succeeds
from tpudeck.environment.host.venvs import Venv

_LOCKS = "uv.lock", "pylock.toml", "poetry.lock", "pdm.lock"
_DEPENDS = re.compile(
    r"""^\s*(dependencies\s*=\s*\[\s*[^\]\s] | dynamic\s*=[^\]]*["']dependencies
        | \[tool\.poetry\.dependencies\])""",
    re.MULTILINE | re.VERBOSE,
)
_INCLUDES = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_TAKE_A_PATH = "-e", "--editable", "-r", "--requirement", "-c", "--constraint", "-f", "--find-links"
_LOCKED = re.compile(r'^\[\[package\]\]\s+name = "(.+)"\s+version = "(.+)"', re.MULTILINE)


def read(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError:
        return ""
    # PowerShell saves `pip freeze > requirements.txt` as UTF-16.
    encoding = "utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return "\n".join(raw.decode(encoding, errors="replace").splitlines())


def sources(folder: Path) -> list[str]:
    """The files to install from: a lock file alone, or else those that list anything."""
    if lock := next((name for name in _LOCKS if (folder / name).is_file()), None):
        return [lock]
    listed = {
        "pyproject.toml": _DEPENDS.search(read(folder / "pyproject.toml")),
        "requirements.txt": re.search(r"(?m)^\s*[^#\s]", read(folder / "requirements.txt")),
    }
    return [name for name, found in listed.items() if found]


def lists(folder: Path, wishes: dict[str, Any]) -> list[str]:
    """The files that say what this install is to bring."""
    named = [word for word in wishes.get("pip", []) if word.endswith(".txt")]
    return [*named, *sources(folder), "pyproject.toml"] if wishes.get("project") else named


def installs_a_copy(pip: list[str]) -> bool:
    """Whether pip is given a folder or a wheel, which can change under the same name."""
    return any(
        re.fullmatch(r"(\.|[\w~-]*/)[^:]*|[^:]+\.whl", word) and before not in _TAKE_A_PATH
        for before, word in itertools.pairwise(["", *pip])
    )


def texts(names: list[str]) -> dict[Path, str]:
    """These files, and those that they include."""
    found: dict[Path, str] = {}
    waiting = [Path(name) for name in names]
    while waiting:
        if (path := waiting.pop().resolve()) not in found:
            found[path] = read(path)
            waiting += [path.parent / name for name in _INCLUDES.findall(found[path])]
    return found


def python() -> tuple[str | None, str]:
    """The version that it asks for, and those that it allows."""
    asked = re.search(r"(?m)^\s*(3\.\d+)", read(Path(".python-version")))
    pattern = r"""(?m)^\s*requires-python\s*=\s*["'](.+?)["']"""
    allowed = re.search(pattern, read(Path("pyproject.toml")))
    return asked[1] if asked else None, allowed[1] if allowed else ""


def install(venv: Venv) -> None:
    if not (names := sources(Path())):
        return
    say(f"installing from {' and '.join(names)}")
    itself = ["-e", "."] if "[build-system]" in read(Path("pyproject.toml")) else []
    if names == ["uv.lock"]:
        os.environ["UV_PROJECT_ENVIRONMENT"] = str(venv.folder)
        os.environ.pop("VIRTUAL_ENV", None)
        options = "--frozen", "--inexact", "--no-dev", "--python", venv.python
        if not succeeds(uv.program(), "sync", *options, *venv.options):
            raise Failed("uv could not install uv.lock, and says why above. Try `uv lock`.")
    elif names == ["pylock.toml"]:
        venv.install("-r", "pylock.toml")
        if itself:
            venv.install("--no-deps", *itself)
    else:
        listed = itself or ["-r", "pyproject.toml"] * (names != ["requirements.txt"])
        listed += ["-r", "requirements.txt"] * ("requirements.txt" in names)
        if names[0] in _LOCKS:
            (venv.folder / "locked.txt").write_text(_constraints(read(Path(names[0]))))
            listed += ["-c", (venv.folder / "locked.txt").as_uri()]
        venv.install(*listed)


def _constraints(lock: str) -> str:
    """A package that is locked at several versions is left to the markers that choose one."""
    versions = collections.defaultdict(set)
    for name, version in _LOCKED.findall(lock):
        versions[name].add(version)
    return "".join(f"{name}=={min(each)}\n" for name, each in versions.items() if len(each) == 1)
