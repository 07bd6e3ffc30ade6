"""JupyterLab. Its token and the user's secrets are in its environment, and nowhere else."""

import importlib.util
import secrets
from pathlib import Path
from typing import Any

from tpudeck_agent.environment.machine import ROOT
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.notebooks import kernels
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
        kernel = kernels.add_fresh(fresh, folder) if fresh else kernels.add_trainer()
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
