"""A run's setup: write down the versions that it came to, and come to the same on a new host."""

from __future__ import annotations

import importlib.util
import json
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, uv
from tpudeck_agent.environment.install import install
from tpudeck_agent.environment.machine import Failed, require_git, say, succeeds, wait_for_apt
from tpudeck_agent.environment.venvs import Venv, listing


def main(wishes: dict[str, Any]) -> None:
    """`before` and `after` stand around the user's own setup command."""
    venv, pins, step = Venv(), wishes.get("pins"), sys.argv[1]
    if step == "read":
        print(json.dumps(_pins(venv)))
        return
    with venv.locked():
        if step == "before":
            _before(venv, pins, wishes)
        elif pins:
            _after(venv, pins)


def _pins(venv: Venv) -> dict[str, Any]:
    notes = {name: value for name, value in venv.notes.items() if name != "done"}
    return {**notes, "packages": _installed(venv)}


def _installed(venv: Venv) -> dict[str, str]:
    """Without an environment, what pip has added to the host's own Python."""
    folders = site.getusersitepackages(), sysconfig.get_path("purelib")
    return venv.installed() if venv.exists else packages.installed(map(Path, folders))


def _before(venv: Venv, pins: dict[str, Any] | None, wishes: dict[str, Any]) -> None:
    if wishes.get("apt"):
        wait_for_apt()
    if pins and pins.get("python") and not venv.exists:
        venv.ensure(None if pins.get("borrowed") else pins["python"])
        venv.note(indexes=pins.get("indexes", []))
    if wishes.get("uses_pip") and "install" not in wishes and not (venv.exists or _has_own_pip()):
        venv.ensure(sys.executable)
    restored = pins and _restore(venv, pins, list(_strayed(venv, pins).values()))
    # What came from an index that only the project or the setup names has to be asked for anew.
    if wishes.get("install") and not restored:
        install(venv, wishes["install"])


def _has_own_pip() -> bool:
    """From Ubuntu 24.04 on, the host's Python takes no packages from pip."""
    marker = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    managed = sys.prefix == sys.base_prefix and marker.exists()
    return not managed and importlib.util.find_spec("pip") is not None


def _after(venv: Venv, pins: dict[str, Any]) -> None:
    if _restore(venv, pins, list(_strayed(venv, pins).values())):
        return
    for name, requirement in _strayed(venv, pins).items():
        if _restore(venv, pins, [requirement]):
            continue
        if now := _installed(venv).get(name):
            say(f"{requirement} is no longer to be had, so the run goes on with {now}")
        elif requirement.startswith(f"{name}=="):
            raise Failed(f"{requirement} could not be installed again. Launch the run anew.")
        else:
            say(f"the run goes on without {name}, whose source is gone")


def _strayed(venv: Venv, pins: dict[str, Any]) -> dict[str, str]:
    now = _installed(venv)
    return {name: pin for name, pin in pins["packages"].items() if now.get(name) != pin}


def _restore(venv: Venv, pins: dict[str, Any], requirements: list[str]) -> bool:
    if not requirements:
        return True
    say(f"installing {len(requirements)} of the packages at the versions first resolved")
    if any("git+" in requirement for requirement in requirements):
        require_git()
    arguments = ["--no-deps", *packages.as_arguments(requirements)]
    if not venv.exists:
        return succeeds(sys.executable, "-m", "pip", "install", "--quiet", *arguments)
    # What is compiled against JAX must be compiled against the one that it will run with.
    jax = [pin for pin in pins["packages"].values() if pin.startswith("jax") and "==" in pin]
    (built_with := venv.folder / "built-with.txt").write_text("\n".join(jax))
    arguments += ["--build-constraints", built_with.as_uri()] * bool(jax)
    with listing(pins.get("indexes", [])) as listed:
        return uv.install(venv.python, *arguments, *listed) is None
