"""Read the versions that a run's setup installed, and install the same on a new host."""

import importlib.util
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, uv
from tpudeck_agent.environment.install import install
from tpudeck_agent.environment.machine import require_git, succeeds, wait_for_apt
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.requirements import Requirements
from tpudeck_agent.environment.venvs import Venv

Pins = dict[str, Any]  # `packages` by name, with the environment's `python` and `indexes`


def read() -> Pins:
    venv = Venv()
    notes = {name: value for name, value in venv.notes.items() if name != "done"}
    return {**notes, "packages": _installed(venv)}


def before_setup(
    requirements: dict[str, Any] | None, pins: Pins, uses_apt: bool, uses_pip: bool
) -> None:
    """Install the pins, or else the requirements, ahead of the user's own setup command."""
    with Venv().locked() as venv:
        if uses_apt:
            wait_for_apt()
        if pins.get("python") and not venv.exists:
            venv.ensure(None if pins.get("borrowed") else pins["python"])
            venv.note(indexes=pins.get("indexes", []))
        if uses_pip and not (requirements or venv.exists or _has_own_pip()):
            venv.ensure(sys.executable)
        restored = pins and _restore(venv, pins, *_unmet(venv, pins).values())
        # What came from an index that only the project or the setup names must be asked for anew.
        if requirements and not restored:
            install(venv, Requirements(**requirements))


def after_setup(pins: Pins) -> None:
    """Put back the versions that the user's own setup command has changed."""
    with Venv().locked() as venv:
        if _restore(venv, pins, *_unmet(venv, pins).values()):
            return
        for name, pin in _unmet(venv, pins).items():
            if _restore(venv, pins, pin):
                continue
            if now := _installed(venv).get(name):
                say(f"{pin} is no longer to be had, so the run goes on with {now}")
            elif pin.startswith(f"{name}=="):
                raise Failed(f"{pin} could not be installed again. Launch the run anew.")
            else:
                say(f"the run goes on without {name}, whose source is gone")


def _installed(venv: Venv) -> dict[str, str]:
    """Return the environment's packages; without one, what pip has added to the host's Python."""
    folders = site.getusersitepackages(), sysconfig.get_path("purelib")
    return venv.installed() if venv.exists else packages.installed(folders)


def _has_own_pip() -> bool:
    """Whether the host's Python takes packages from pip. From Ubuntu 24.04 on, it does not."""
    marker = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    managed = sys.prefix == sys.base_prefix and marker.exists()
    return not managed and importlib.util.find_spec("pip") is not None


def _unmet(venv: Venv, pins: Pins) -> dict[str, str]:
    now = _installed(venv)
    return {name: pin for name, pin in pins["packages"].items() if now.get(name) != pin}


def _restore(venv: Venv, pins: Pins, *wanted: str) -> bool:
    if not wanted:
        return True
    say(f"installing {len(wanted)} of the packages at the versions first resolved")
    if any("git+" in pin for pin in wanted):
        require_git()
    arguments = ["--no-deps", *(word for pin in wanted for word in packages.as_arguments(pin))]
    if not venv.exists:
        return succeeds(sys.executable, "-m", "pip", "install", "--quiet", *arguments)
    # What is compiled against JAX must be compiled against the one that it will run with.
    if jax := [pin for pin in pins["packages"].values() if pin.startswith("jax") and "==" in pin]:
        (built_with := venv.folder / "built-with.txt").write_text("\n".join(jax))
        arguments += ["--build-constraints", built_with.as_uri()]
    return uv.install(venv.python, *arguments, lines=pins.get("indexes", [])) is None
