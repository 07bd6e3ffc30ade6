"""Bring the trainer's environment to what was asked for."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, project, runtimes
from tpudeck_agent.environment.machine import Failed, hardware, require_git, root, say
from tpudeck_agent.environment.venvs import Unsolved, Venv
from tpudeck_agent.protocol.layout import Layout

_USUAL = "jax", "flax", "optax", "orbax-checkpoint", "gcsfs"
# With these, the user has taken charge of what is installed.
_OWN_CHOICE = re.compile(r"(?:^| )(?:--no-deps|--resolution|torch(?:.xla|.tpu)?(?![-\w]))")


def main(wishes: dict[str, Any]) -> None:
    with (venv := Venv()).locked():
        if not wishes.get("in_use"):  # the next launch must look at its packages again
            Path(Layout(str(root())).set_up).unlink(missing_ok=True)
        install(venv, wishes)


def install(venv: Venv, wishes: dict[str, Any]) -> None:
    """`pip` lists arguments, and `usual` adds JAX and its companions.

    `again` reinstalls what is there already, and `in_use` forbids a change.
    """
    pip, python, facts = wishes.get("pip", []), wishes.get("python"), wishes.get("facts", {})
    names, allowed = project.lists(Path(), wishes, hardware()), ""
    if wishes.get("project"):
        asked, allowed = project.python()
        python, allowed = python or asked, allowed or facts.get("pythons", "")
    listed = facts.get(hardware(), {}).get("lists", [])
    text = "\n".join([" ".join(pip), *project.texts(names).values(), *listed])
    built_from = project.read_by_build(Path(), wishes)
    key = _digest([text, python, bool(wishes.get("usual")), hardware(), *built_from])
    before = venv.notes.get("done", {}).get(key)
    stale = wishes.get("again") or project.installs_a_copy(pip)
    if (before == _digest(venv.installed()) and not stale) or (before and wishes.get("in_use")):
        say("the environment is up to date")
        return
    if wishes.get("in_use"):
        raise Failed(
            "Its packages would change under a live run. Stop that with `tpudeck kill`, or give"
            " --pip to `tpudeck run --replace`."
        )
    if "git+" in text:
        require_git()
    venv.ensure(python, allowed)
    venv.options = ["--reinstall"] if wishes.get("again") else []
    try:
        indexes = _fill(venv, wishes, text)
    except Unsolved as error:
        if python or not error.python:
            raise
        say(f"the packages are not made for Python {venv.version}, but are for {error.python}")
        venv.ensure(error.python)
        indexes = _fill(venv, wishes, text)
    venv.note(
        done=venv.notes.get("done", {}) | {key: _digest(now := venv.installed())},
        indexes=list(dict.fromkeys(venv.notes.get("indexes", []) + indexes + venv.pages)),
    )
    has = f"Python {venv.version}" + (f", {now['jax']}" if "jax" in now else "")
    if runtimes.is_missing(venv):
        say(f"installed {has}, but nothing that can use the {hardware().upper()}, such as JAX")
    else:
        say(f"ready: {has}")


def _fill(venv: Venv, wishes: dict[str, Any], text: str) -> list[str]:
    """Install what `text` lists. Returns the lines that say where those packages are."""
    pip, had, indexes = wishes.get("pip", []), venv.installed(), project.indexes(text)
    if wishes.get("project"):
        indexes = project.install(venv, wishes.get("facts", {}), indexes)
    usual = wishes.get("usual") and not (venv.notes.get("borrowed") or _OWN_CHOICE.search(text))
    missing = [name for name in _USUAL if usual and name not in had]
    if venv.notes.get("borrowed") and _host_has(pip):
        pip = []
    if missing or pip:
        say(f"installing {' '.join(word for word in missing + pip if '://' not in word)}")
        venv.install(*missing, *pip)
    runtimes.fit(venv, had, text, indexes)
    return indexes


def _host_has(pip: list[str]) -> bool:
    """uv does not see borrowed packages, and would fetch a second JAX for these bare names."""
    own = packages.installed(Path(folder) for folder in sys.path if folder)
    return all(packages.canonical(word) in own for word in pip)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
