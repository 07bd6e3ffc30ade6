"""Jupyter kernels: the trainer's environment, and a fresh one for MaxText's post-training."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import uv
from tpudeck_agent.environment.machine import ROOT, apt_install, require_git, succeeds
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.venvs import Venv

# What the environment has comes first, and the folder only adds what a kernel needs besides.
_START = (
    "import runpy, site, sys; site.addsitedir(sys.argv.pop(1));"
    " runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


def add_trainer() -> str:
    return _register("tpudeck", "Trainer (tpudeck)", Path(Venv().python_to_run), {})


def add_fresh(plan: dict[str, Any], folder: Path) -> str:
    """Install the packages, run the program that completes them, and copy their notebooks."""
    with Venv(plan["name"]).locked() as venv:
        venv.ensure(plan["python"])
        if venv.notes.get("installed") != plan["pip"]:
            _install(venv, plan)
    # The notebooks look for files where a checkout has them.
    checkout = venv.folder / "checkout"
    checkout.mkdir(exist_ok=True)
    if not (checkout / "src").is_symlink():
        (checkout / "src").symlink_to(venv.site)
    name = _register(plan["name"], plan["title"], venv.python, {plan["root"]: str(checkout)})
    (folder := folder / name).mkdir(exist_ok=True)
    for original in (path for glob in plan["notebooks"] for path in venv.site.glob(glob)):
        if not (copy := folder / original.name).exists():  # it may have been edited
            notebook = json.loads(original.read_bytes())
            kernel = {"name": name, "display_name": plan["title"], "language": "python"}
            notebook.setdefault("metadata", {})["kernelspec"] = kernel
            copy.write_text(json.dumps(notebook, indent=1))
    return name


def _install(venv: Venv, plan: dict[str, Any]) -> None:
    require_git()
    if not shutil.which("g++"):
        apt_install("build-essential")
    os.environ.update(plan["variables"])
    say(f"installing {plan['pip'][-1]}, which takes many minutes")
    venv.install(*plan["pip"])
    say(f"running {plan['then']}")
    path = os.pathsep.join(
        [str(venv.python.parent), os.path.dirname(uv.program()), *os.get_exec_path()]
    )
    if not succeeds("env", f"PATH={path}", f"VIRTUAL_ENV={venv.folder}", plan["then"]):
        raise Failed(f"{plan['then']} failed, and says why above. It needs to reach GitHub.")
    venv.note(installed=plan["pip"])


def _register(name: str, title: str, python: Path, variables: dict[str, str]) -> str:
    """Register a kernel. ipykernel goes beside the environment, which must match other workers'."""
    beside = ROOT / "kernels" / os.path.realpath(python).strip("/").replace("/", "-")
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
