"""Start JupyterLab with its kernels. Its token and secrets are in its environment alone."""

import importlib.util
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import uv
from tpudeck_agent.environment.machine import ROOT, apt_install, require_git, succeeds
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.venvs import Venv
from tpudeck_agent.notebooks.servers import Server
from tpudeck_agent.protocol.layout import WORKDIR

_START = """
import os
import jupyterlab.labapp, jupyter_server.serverapp
# No setting keeps the token out of these files.
for writer in "write_server_info_file", "write_browser_open_files":
    setattr(jupyter_server.serverapp.ServerApp, writer, lambda _: None)
# Kernels' sockets go in it, and their paths may have only 107 bytes, so it gets a short name.
runtime = os.open(os.environ["JUPYTER_RUNTIME_DIR"], os.O_RDONLY)
os.environ["JUPYTER_RUNTIME_DIR"] = f"/proc/{os.getpid()}/fd/{runtime}"
jupyterlab.labapp.main()
"""
# What the environment has comes first, and the folder only adds what a kernel needs besides.
_START_KERNEL = (
    "import runpy, site, sys; site.addsitedir(sys.argv.pop(1));"
    " runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


def start(address: str, variables: dict[str, str], fresh: dict[str, Any] | None) -> dict[str, Any]:
    """Start it unless it is running. `fresh` describes a kernel with an environment of its own."""
    (folder := Path.home() / WORKDIR).mkdir(exist_ok=True)
    with (server := Server("jupyterlab")).venv.locked():
        running = server.running()
        if running and (new := variables.items() - running["variables"].items()):
            raise Failed(
                f"JupyterLab is running without this {min(new)[0]}. Save your notebooks, end it"
                " with --stop, and start it again."
            )
        if fresh:
            kernel = _add_fresh_kernel(fresh, folder)
        else:
            kernel = _add_kernel("tpudeck", "Trainer (tpudeck)", Path(Venv().python_to_run), {})
        if running:
            say("JupyterLab is running already")
            return {"port": running["port"], "token": running["variables"]["JUPYTER_TOKEN"]}
        options = [
            f"--ip={address}",
            "--no-browser",
            "--allow-root",
            "--ServerApp.port_retries=0",
            # Over TCP, any user of the host could subscribe to a kernel's code and output.
            "--KernelManager.transport=ipc",
            f"--ServerApp.root_dir={folder}",
            f"--MappingKernelManager.default_kernel_name={kernel}",
        ]
        command, token = [server.python(), "-c", _START, *options], secrets.token_hex(24)
        (runtime := ROOT / "jupyter-runtime").mkdir(mode=0o700, exist_ok=True)
        own = {"JUPYTER_TOKEN": token, "JUPYTER_RUNTIME_DIR": str(runtime)}
        return {"port": server.start(command, address, variables | _pages() | own), "token": token}


def _pages() -> dict[str, str]:
    """Point JupyterLab at its pages, in case the host's Python sees it from another prefix."""
    spec = importlib.util.find_spec("jupyterlab")
    prefixes = Path(spec.origin).resolve().parents if spec and spec.origin else ()
    found = [pages for prefix in prefixes if (pages := prefix / "share/jupyter/lab").is_dir()]
    return {"JUPYTERLAB_DIR": str(found[0])} if found else {}


def _add_fresh_kernel(plan: dict[str, Any], folder: Path) -> str:
    """Add a kernel with packages of its own, as for MaxText, and copy their notebooks."""
    with Venv(plan["name"]).locked() as venv:
        venv.ensure(plan["python"])
        if venv.notes.get("installed") != plan["pip"]:
            _install(venv, plan)
    # The notebooks look for files where a checkout has them.
    checkout = venv.folder / "checkout"
    checkout.mkdir(exist_ok=True)
    if not (checkout / "src").is_symlink():
        (checkout / "src").symlink_to(venv.site)
    name = _add_kernel(plan["name"], plan["title"], venv.python, {plan["root"]: str(checkout)})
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
    folders = str(venv.python.parent), os.path.dirname(uv.program()), *os.get_exec_path()
    path = os.pathsep.join(folders)
    if not succeeds("env", f"PATH={path}", f"VIRTUAL_ENV={venv.folder}", plan["then"]):
        raise Failed(f"{plan['then']} failed, and says why above. It needs to reach GitHub.")
    venv.note(installed=plan["pip"])


def _add_kernel(name: str, title: str, python: Path, variables: dict[str, str]) -> str:
    """Register a kernel. ipykernel goes beside the environment, which must match other workers'."""
    beside = ROOT / "kernels" / os.path.realpath(python).strip("/").replace("/", "-")
    probe = "import importlib.util as u; exit(not u.find_spec('ipykernel'))"
    if not (beside / "ipykernel").exists() and not succeeds(python, "-c", probe):
        say("installing ipykernel")
        if uv.install(python, "--target", str(beside), "ipykernel") is not None:
            raise Failed(f"uv could not install ipykernel. {uv.WAY_OUT}")
    spec = {
        "argv": [str(python), "-c", _START_KERNEL, str(beside), "-f", "{connection_file}"],
        "display_name": title,
        "language": "python",
        "env": {"PATH": f"{python.parent}:${{PATH}}", **variables},  # for `!pip` and `!python`
        "metadata": {"debugger": True},
    }
    folder = Path.home() / ".local/share/jupyter/kernels" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
    return name
