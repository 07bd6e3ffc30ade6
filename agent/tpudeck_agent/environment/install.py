"""Bring the trainer's environment to what was asked for."""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, project, runtimes
from tpudeck_agent.environment.machine import ROOT, hardware, require_git
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.requirements import USUAL, Requirements
from tpudeck_agent.environment.venvs import InstallFailed, Venv
from tpudeck_agent.protocol.layout import Layout

# With these, the user has taken charge of what is installed.
_OWN_CHOICE = re.compile(r"(?:^| )(?:--no-deps|--resolution|torch(?:.xla|.tpu)?(?![-\w]))")


def setup(in_use: bool, **requirements: Any) -> None:
    """`tpudeck setup` on one worker."""
    with Venv().locked() as venv:
        if not in_use:  # the next launch must look at its packages again
            Path(Layout(str(ROOT)).set_up).unlink(missing_ok=True)
        install(venv, Requirements(**requirements), in_use)


def install(venv: Venv, asked: Requirements, in_use: bool = False) -> None:
    """Install the requirements, unless that has been done. `in_use` forbids any change."""
    python, allowed = project.pythons(asked)
    files = project.texts(project.package_lists(Path(), asked, hardware()))
    poetry = asked.facts.get(hardware(), {}).get("lists", [])
    text = "\n".join([" ".join(asked.pip), *files, *poetry])
    key = _digest([text, python, asked.usual, hardware(), *project.read_by_build(Path(), asked)])
    before = venv.notes.get("done", {}).get(key)
    stale = asked.again or project.installs_a_copy(asked.pip)
    if (before == _digest(venv.installed()) and not stale) or (before and in_use):
        say("the environment is up to date")
        return
    if in_use:
        raise Failed(
            "Its packages would change under a live run. Stop that with `tpudeck kill`, or give"
            " --pip to `tpudeck run --replace`."
        )
    if "git+" in text:
        require_git()
    venv.ensure(python, allowed)
    venv.options = ["--reinstall"] if asked.again else []
    try:
        indexes = _install_packages(venv, asked, text)
    except InstallFailed as error:
        if python or not error.python:
            raise
        say(f"the packages are not made for Python {venv.version}, but are for {error.python}")
        venv.ensure(error.python)
        indexes = _install_packages(venv, asked, text)
    now = venv.installed()
    venv.note(
        done=venv.notes.get("done", {}) | {key: _digest(now)},
        indexes=list(dict.fromkeys(venv.notes.get("indexes", []) + indexes + venv.pages)),
    )
    has = f"Python {venv.version}" + (f", {now['jax']}" if "jax" in now else "")
    if runtimes.is_missing(venv):
        say(f"installed {has}, but nothing that can use the {hardware().upper()}, such as JAX")
    else:
        say(f"ready: {has}")


def _install_packages(venv: Venv, asked: Requirements, text: str) -> list[str]:
    """Install what `text` lists. Returns the lines that say where those packages are."""
    pip, had, indexes = asked.pip, venv.installed(), project.indexes(text)
    if asked.project:
        indexes = project.install(venv, asked.facts, indexes)
    usual = asked.usual and not (venv.notes.get("borrowed") or _OWN_CHOICE.search(text))
    missing = [name for name in USUAL if usual and name not in had]
    if venv.notes.get("borrowed") and _host_has(pip):
        pip = []
    if missing or pip:
        say(f"installing {' '.join(word for word in missing + pip if '://' not in word)}")
        venv.install(*missing, *pip)
    runtimes.ensure(venv, had, text, indexes)
    return indexes


def _host_has(pip: list[str]) -> bool:
    """uv does not see the host's packages, and would fetch a second JAX for these bare names."""
    own = packages.installed(sys.path)
    return all(packages.canonical(word) in own for word in pip)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
