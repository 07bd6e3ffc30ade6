"""Bring the trainer's environment to what was asked for."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from tpudeck.environment.host import packages, project
from tpudeck.environment.host.machine import Failed, hardware, require_git, root, say
from tpudeck.environment.host.venvs import Venv
from tpudeck_agent.layout import Layout

_USUAL = "jax", "flax", "optax", "orbax-checkpoint", "gcsfs"
_EXTRAS = {"tpu": ("tpu", "libtpu"), "gpu": ("cuda12", r"jax.cuda\d+.plugin")}
# With these, the user has taken charge of what is installed.
_OWN_CHOICE = re.compile(r"(?:^| )(?:--no-deps|--resolution|torch(?:.xla|.tpu)?(?![-\w]))")
_INDEXES = re.compile(
    r"(?<!\S)(?:(?:-[if]|--(?:extra-)?index-url|--find-links)[ =]+\S+|--no-index)(?!\S)"
)


def main(wishes: dict[str, Any]) -> None:
    with (venv := Venv()).locked():
        if not wishes.get("in_use"):  # the next launch must look at its packages again
            Path(Layout(str(root())).set_up).unlink(missing_ok=True)
        install(venv, wishes)


def install(venv: Venv, wishes: dict[str, Any]) -> None:
    """`pip` lists arguments, and `usual` adds JAX and its companions.

    `again` reinstalls what is there already, and `in_use` forbids a change.
    """
    pip, python, allowed = wishes.get("pip", []), wishes.get("python"), ""
    names = project.lists(Path(), wishes)
    if wishes.get("project"):
        asked, allowed = project.python()
        python = python or asked
    text = "\n".join([" ".join(pip), *project.texts(names).values()])
    key = _digest([text, python, bool(wishes.get("usual")), hardware()])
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
    had = venv.installed()
    if wishes.get("project"):
        project.install(venv)
    usual = wishes.get("usual") and not (venv.notes.get("borrowed") or _OWN_CHOICE.search(text))
    missing = [name for name in _USUAL if usual and name not in had]
    if venv.notes.get("borrowed") and _host_has(pip):
        pip = []
    if missing or pip:
        say(f"installing {' '.join(word for word in missing + pip if '://' not in word)}")
        venv.install(*missing, *pip)
    _fit_jax_to_the_chips(venv, had, text)
    indexes = _INDEXES.findall(re.sub(r"(?m)(^|\s)#.*", "", text))
    venv.note(
        done=venv.notes.get("done", {}) | {key: _digest(now := venv.installed())},
        indexes=list(dict.fromkeys(venv.notes.get("indexes", []) + indexes)),
    )
    say(f"ready: Python {venv.version}" + (f", {now['jax']}" if "jax" in now else ""))


def _host_has(pip: list[str]) -> bool:
    """uv does not see borrowed packages, and would fetch a second JAX for these bare names."""
    own = packages.installed(Path(folder) for folder in sys.path if folder)
    return all(packages.canonical(word) in own for word in pip)


def _fit_jax_to_the_chips(venv: Venv, had: dict[str, str], asked: str) -> None:
    """A pin written on a laptop says `jax==X`, with which a TPU host would train on its CPU."""
    now = venv.installed()
    if hardware() not in _EXTRAS or not now.get("jax", "").startswith("jax=="):
        return
    extra, plugin = _EXTRAS[hardware()]
    if name := next((name for name in now if re.fullmatch(plugin, name)), None):
        chosen = now[name] != had.get(name) or re.search(rf"(?m)(^|\s){plugin}\s*==", asked)
        if chosen or now["jax"] == had.get("jax"):
            return
    requirement = now["jax"].replace("==", f"[{extra}]==")
    say(f"installing {requirement}")
    venv.install(requirement)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
