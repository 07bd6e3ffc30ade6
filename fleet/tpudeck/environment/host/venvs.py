"""A virtual environment of tpudeck's, and the Python under it."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpudeck.environment.host import packages, uv
from tpudeck.environment.host.machine import Failed, hardware, root, say, succeeds

TRAINER = "env"
_OLDEST = 3, 11  # that JAX runs on
_PREFERRED = "==3.12.*"
_BACK_ENDS = {"tpu": "libtpu", "gpu": "jax_plugins", "cpu": "jaxlib"}


class Venv:
    def __init__(self, name: str = TRAINER) -> None:
        self.folder = root() / name
        self.python = self.folder / "bin/python"
        self._notes = self.folder / "tpudeck.json"
        self.options: list[str] = []  # for each install

    @property
    def exists(self) -> bool:
        """The notes are written last, so one that was cut short does not count."""
        return self._notes.exists() and self.python.exists()

    @property
    def notes(self) -> dict[str, Any]:
        return json.loads(self._notes.read_text()) if self.exists else {}

    def note(self, **notes: object) -> None:
        draft = self._notes.with_suffix(".new")
        draft.write_text(json.dumps(self.notes | notes))
        draft.replace(self._notes)

    @property
    def site(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    @property
    def version(self) -> str:
        return self.site.parent.name.removeprefix("python")

    def installed(self) -> dict[str, str]:
        return packages.installed([self.site]) if self.exists else {}

    def has(self, module: str) -> bool:
        probe = f"import importlib.util as u; exit(not u.find_spec({module!r}))"
        return self.exists and succeeds(self.python, "-I", "-c", probe, quietly=True)

    def install(self, *arguments: str) -> None:
        if not uv.install(self.python, *self.options, *arguments):
            raise Failed(
                "uv could not install the packages, and says why above. Correct the names or"
                f" versions. If it could not connect: {uv.WAY_OUT}"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        root().mkdir(exist_ok=True, mode=0o700)
        with open(f"{self.folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another setup on this host to end")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def ensure(self, python: str | None = None, allowed: str = "") -> None:
        """Keep it if its Python is the one asked for, or one of those allowed; else make it."""
        if self.exists and self._suits(python, allowed):
            return
        if not python and _host_has_jax() and (not allowed or _is(sys.executable, allowed)):
            self.borrow()
            return
        both = [",".join(filter(None, (ours, allowed))) for ours in (">=3.11", _PREFERRED)]
        wishes = [python] if python else [both[1], *filter(None, [allowed])]
        # The old one is kept until it is certain that there is a Python for the new.
        found = _find(python or both[0]) or next(filter(None, map(_fetch, wishes)), None)
        if not found:
            raise Failed(
                f"There is no Python {wishes[-1]} here, and uv could not download one from GitHub."
                " Check the version, and that the host has a way out to the internet, or give"
                " --python the path of an interpreter on the host."
            )
        self._clear()
        if not succeeds(uv.program(), "venv", "--quiet", "--no-project", "-p", found, self.folder):
            raise Failed(f"uv could not create {self.folder}. Check that the disk has room.")
        say(f"made an environment with Python {self.version}")
        if not uv.install(self.python, "--quiet", "pip"):
            say("pip is missing from it, so use `uv pip`")
        self.note(python=python if python and "/" in python else self.version)

    def borrow(self) -> None:
        """Build on the host's Python and its packages. What is added stays in the environment."""
        self._clear()
        if not succeeds(sys.executable, "-m", "venv", "--without-pip", self.folder):
            raise Failed(f"Could not create {self.folder}. Check that the disk has room.")
        lines = (f"import site; site.addsitedir({each!a})\n" for each in site.getsitepackages())
        (self.site / "host.pth").write_text("".join(lines))
        for pip in (self.folder / "bin/pip", self.folder / "bin/pip3"):
            pip.write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
            pip.chmod(0o755)
        say(f"made an environment on the host's Python {self.version}, which has JAX already")
        self.note(python=self.version, borrowed=True)

    def _suits(self, python: str | None, allowed: str) -> bool:
        if python and "/" in python:
            return os.path.realpath(python) == os.path.realpath(self.python)
        if python == self.version or not (python or allowed):
            return True
        return _is(str(self.python), f"=={python}.*" if python else allowed)

    def _clear(self) -> None:
        if self.exists:
            say(f"replacing the environment of Python {self.version}, and its packages")
        shutil.rmtree(self.folder, ignore_errors=True)


def _host_has_jax() -> bool:
    modules = "jax", _BACK_ENDS[hardware()]
    return sys.version_info >= _OLDEST and all(map(importlib.util.find_spec, modules))


def _is(python: str, allowed: str) -> bool:
    """Whether its version meets a `requires-python`."""
    probe = [python, "-I", "-S", "-c", "import sys; print(*sys.version_info[:3])"]
    version = tuple(map(int, subprocess.run(probe, capture_output=True).stdout.split()))
    for clause in allowed.replace(" ", "").split(","):
        number = clause.lstrip("<>=!~")
        bound = tuple(int(part) for part in number.split(".") if part.isdecimal())
        same, below = version[: len(bound)] == bound, version[: len(bound)] < bound
        meets = {
            "==": same,
            "!=": not same,
            "<": below,
            "<=": below or same,
            "~=": not below and version[: len(bound) - 1] == bound[:-1],
        }
        if not meets.get(clause.removesuffix(number), not below):
            return False
    return True


def _find(wish: str) -> str:
    command = [uv.program(), "python", "find", "--system", "--no-project", wish]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _fetch(wish: str) -> str:
    if found := _find(wish):
        return found
    say(f"downloading Python {wish}")
    return _find(wish) if succeeds(uv.program(), "python", "install", "--no-bin", wish) else ""
