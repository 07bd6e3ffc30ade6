"""A virtual environment of tpudeck's, and the Python under it."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import json
import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, uv
from tpudeck_agent.environment.machine import Failed, hardware, root, say, succeeds

TRAINER = "env"
_OLDEST = 3, 11  # that JAX runs on
_PREFERRED = "==3.12.*"
_BACK_ENDS = {"tpu": "libtpu", "gpu": "jax_plugins", "cpu": "jaxlib"}
_PYTHONS = "3.12", "3.11", "3.10", "3.13", "3.9", "3.14", "3.8"
_GOOGLE = "https://storage.googleapis.com"
# What a failure must mention, and the page that the frameworks' own instructions add for it.
_GOOGLES_PAGES = (
    ("libtpu", f"{_GOOGLE}/jax-releases/libtpu_releases.html"),
    ("(?s)^(?=.*libtpu).*torch.xla", f"{_GOOGLE}/libtpu-releases/index.html"),
    ("(?s)^(?=.*libtpu).*torch.xla", f"{_GOOGLE}/libtpu-wheels/index.html"),
    ("jaxlib", f"{_GOOGLE}/jax-releases/jax_releases.html"),
    (r"jaxlib\S*cuda", f"{_GOOGLE}/jax-releases/jax_cuda_releases.html"),
)


class Unsolved(Failed):
    def __init__(self, python: str | None) -> None:
        self.python = python
        advice = (
            f"They can be had for another Python: give --python {python}."
            if python
            else "Correct the names or versions. If an old package failed to build, choose an"
            f" older Python with --python. If uv could not connect: {uv.WAY_OUT}"
        )
        super().__init__(f"uv could not install the packages, and says why above. {advice}")


class Venv:
    def __init__(self, name: str = TRAINER) -> None:
        self.folder = root() / name
        self.python = self.folder / "bin/python"
        self._notes = self.folder / "tpudeck.json"
        self.options: list[str] = []  # for each install
        self.pages: list[str] = []  # of links, that its installs have turned out to need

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

    def install(self, *arguments: str, lines: Sequence[str] = ()) -> None:
        """`lines` are those of a requirements file, with its variables and relative paths."""
        if (said := self._try(arguments, lines)) is None:
            return
        if pages := [f"-f {page}" for word, page in _GOOGLES_PAGES if re.search(word, said)]:
            say("looking on Google's own pages too, where old builds are")
            self.pages += pages
            if self._try(arguments, lines := [*lines, *pages]) is None:
                return
        raise Unsolved(self._other_python(arguments, lines) if "ython" in said else None)

    def _try(
        self, arguments: Sequence[str], lines: Sequence[str], quietly: bool = False
    ) -> str | None:
        with listing(lines) as listed:
            return uv.install(self.python, *self.options, *arguments, *listed, quietly=quietly)

    def _other_python(self, arguments: Sequence[str], lines: Sequence[str]) -> str | None:
        """A Python that has all these packages, if this one's version is what they lack."""

        def fits(version: str) -> bool:
            trial = "--dry-run", f"--python-version={version}", *arguments
            return self._try(trial, lines, quietly=True) is None

        return None if fits(self.version) else next(filter(fits, _PYTHONS), None)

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
        if uv.install(self.python, "--quiet", "pip") is not None:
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


@contextlib.contextmanager
def listing(lines: Sequence[str]) -> Iterator[list[str]]:
    """Arguments for these lines, written as in a requirements.txt of this folder."""
    if not lines:
        yield []
        return
    (file := Path(".tpudeck-requirements.txt")).write_text("\n".join(lines))
    try:
        yield ["-r", file.name]
    finally:
        file.unlink()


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
