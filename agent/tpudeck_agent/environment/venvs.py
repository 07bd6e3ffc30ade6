"""A virtual environment of tpudeck's, and the Python under it."""

import contextlib
import fcntl
import functools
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
from tpudeck_agent.environment.machine import ROOT, hardware, succeeds
from tpudeck_agent.environment.programs import Failed, say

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


class InstallFailed(Failed):
    """`python` is another version, for which the packages can be had."""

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
    def __init__(self, name: str = "env") -> None:
        self.folder = ROOT / name
        self.python = self.folder / "bin/python"
        self._notes = self.folder / "tpudeck.json"
        self.options: list[str] = []  # for each install
        self.pages: list[str] = []  # of links, that its installs have turned out to need

    @property
    def exists(self) -> bool:
        """Whether it was made completely, which is so once its notes are written."""
        return self._notes.exists() and self.python.exists()

    @property
    def python_to_run(self) -> str:
        return str(self.python) if self.exists else sys.executable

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

    def install(self, *arguments: str, lines: Sequence[str] = ()) -> None:
        """Install as `uv.install` does, with a second try on Google's pages of old builds."""
        attempt = functools.partial(uv.install, self.python, *self.options, *arguments)

        def fits(version: str) -> bool:
            trial = "--dry-run", f"--python-version={version}"
            return attempt(*trial, lines=lines, quietly=True) is None

        if (said := attempt(lines=lines)) is None:
            return
        if pages := [f"-f {page}" for word, page in _GOOGLES_PAGES if re.search(word, said)]:
            say("looking on Google's own pages too, where old builds are")
            self.pages += pages
            lines = [*lines, *pages]
            if attempt(lines=lines) is None:
                return
        wrong_python = "ython" in said and not fits(self.version)
        raise InstallFailed(next(filter(fits, _PYTHONS), None) if wrong_python else None)

    @contextlib.contextmanager
    def locked(self) -> Iterator["Venv"]:
        ROOT.mkdir(exist_ok=True, mode=0o700)
        with open(f"{self.folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another setup on this host to end")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield self

    def ensure(self, python: str | None = None, allowed: str = "") -> None:
        """Keep it if its Python is the one asked for, or one of those allowed; else make it."""
        if self.exists and self._suits(python, allowed):
            return
        if not python and _host_has_jax() and _satisfies(sys.executable, allowed):
            self._build_on_host()
            return
        any_new, best = (",".join(filter(None, (ours, allowed))) for ours in (">=3.11", _PREFERRED))
        choices = [python] if python else [best, *filter(None, [allowed])]
        # The old one is kept until it is certain that there is a Python for the new.
        found = _find(python or any_new) or next(filter(None, map(_fetch, choices)), None)
        if not found:
            raise Failed(
                f"There is no Python {choices[-1]} here, and uv could not download one from GitHub."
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

    def _build_on_host(self) -> None:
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
        allowed = f"=={python}.*" if python else allowed
        return python == self.version or _satisfies(str(self.python), allowed)

    def _clear(self) -> None:
        if self.exists:
            say(f"replacing the environment of Python {self.version}, and its packages")
        shutil.rmtree(self.folder, ignore_errors=True)


def _host_has_jax() -> bool:
    modules = "jax", _BACK_ENDS[hardware()]
    return sys.version_info >= _OLDEST and all(map(importlib.util.find_spec, modules))


def _satisfies(python: str, allowed: str) -> bool:
    """Whether its version meets a `requires-python`."""
    if not allowed:
        return True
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


def _find(python: str) -> str:
    command = [uv.program(), "python", "find", "--system", "--no-project", python]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _fetch(python: str) -> str:
    if found := _find(python):
        return found
    say(f"downloading Python {python}")
    return _find(python) if succeeds(uv.program(), "python", "install", "--no-bin", python) else ""
