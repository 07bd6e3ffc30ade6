"""Jupyter kernels: the trainer's environment, and a fresh one for MaxText's post-training."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import uv
from tpudeck_agent.environment.machine import Failed, apt_install, require_git, root, say, succeeds
from tpudeck_agent.environment.venvs import Venv

# What the environment has comes first, and the folder only adds what a kernel needs besides.
_START = (
    "import runpy, site, sys; site.addsitedir(sys.argv.pop(1));"
    " runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


def trainers() -> str:
    venv = Venv()
    python = venv.python if venv.exists else Path(sys.executable)
    return _register("tpudeck", "Trainer (tpudeck)", python, {})


def fresh(wish: dict[str, Any], folder: Path) -> str:
    """`wish` has the packages, the program that completes them, and the notebooks to copy."""
    with (venv := Venv(wish["name"])).locked():
        venv.ensure(wish["python"])
        if venv.notes.get("installed") != wish["pip"]:
            _install(venv, wish)
    # The notebooks look for files where a checkout has them.
    checkout = venv.folder / "checkout"
    checkout.mkdir(exist_ok=True)
    if not (checkout / "src").is_symlink():
        (checkout / "src").symlink_to(venv.site)
    name = _register(wish["name"], wish["title"], venv.python, {wish["root"]: str(checkout)})
    (folder := folder / name).mkdir(exist_ok=True)
    for original in (path for glob in wish["notebooks"] for path in venv.site.glob(glob)):
        if not (copy := folder / original.name).exists():  # it may have been edited
            notebook = json.loads(original.read_bytes())
            kernel = {"name": name, "display_name": wish["title"], "language": "python"}
            notebook.setdefault("metadata", {})["kernelspec"] = kernel
            copy.write_text(json.dumps(notebook, indent=1))
    return name


def _install(venv: Venv, wish: dict[str, Any]) -> None:
    require_git()
    if not shutil.which("g++"):
        apt_install("build-essential")
    os.environ.update(wish["variables"])
    say(f"installing {wish['pip'][-1]}, which takes many minutes")
    venv.install(*wish["pip"])
    say(f"running {wish['then']}")
    path = os.pathsep.join(
        [str(venv.python.parent), os.path.dirname(uv.program()), *os.get_exec_path()]
    )
    if not succeeds("env", f"PATH={path}", f"VIRTUAL_ENV={venv.folder}", wish["then"]):
        raise Failed(f"{wish['then']} failed, and says why above. It needs to reach GitHub.")
    venv.note(installed=wish["pip"])


def _register(name: str, title: str, python: Path, variables: dict[str, str]) -> str:
    """ipykernel goes beside the environment, which must stay as it is on the other workers."""
    beside = root() / "kernels" / os.path.realpath(python).strip("/").replace("/", "-")
    probe = "import importlib.util as u; exit(not u.find_spec('ipykernel'))"
    if not (beside / "ipykernel").exists() and not succeeds(python, "-c", probe):
        say("installing ipykernel")
        if uv.install(python, "--target", str(beside), "ipykernel") is not None:
            raise Failed(f"uv could not install ipykernel. {uv.WAY_OUT}")
    spec = {
        "argv": [str(python), "-c", _START, str(beside), "-f", "{connection_file}"],
        "display_name": title,
        "language": "python",
        "env": {"PATH": f"{python.parent}:${{PATH}}", **variables},  # for `!pip` and `!python`
        "metadata": {"debugger": True},
    }
    folder = Path.home() / ".local/share/jupyter/kernels" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
    return name
