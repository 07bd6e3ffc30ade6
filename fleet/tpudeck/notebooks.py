"""Start JupyterLab or TensorBoard on a worker, or find it running, and hold a tunnel to it."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Literal

from tpudeck.code.environment import BIN
from tpudeck.config.values import python_version
from tpudeck.environment import has_live_run, setup
from tpudeck.errors import InvalidInput
from tpudeck.fleet import Fleet, Target
from tpudeck.hosts import programs
from tpudeck.model.progress import Say, quiet
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.views import SliceView
from tpudeck_agent.environment.text_files import open_text

_POST_TRAINING = {
    "name": "maxtext-post-train",
    "title": "MaxText post-training",
    "python": "3.12",
    "pip": ["--resolution=lowest", "maxtext[tpu-post-train]==0.2.7"],
    "variables": {"UV_TORCH_BACKEND": "cpu"},
    "then": "install_tpu_post_train_extra_deps",
    "root": "MAXTEXT_REPO_ROOT",
    "notebooks": ["maxtext/examples/sft_*.ipynb", "maxtext/examples/rl_*.ipynb"],
}
_OUTPUT = re.compile(r"""base_output_directory=(gs://[^\s'"$]+)""")


@contextlib.asynccontextmanager
async def notebook(
    fleet: Fleet,
    target: Target,
    *,
    post_training: bool = False,
    python: str | None = None,
    secrets: Sequence[str] = (),
    hf_token: str | None = None,
    worker: int = 0,
    port: int = 0,
    say: Say = quiet,
) -> AsyncIterator[str]:
    """Yield JupyterLab's URL, with its token. The server and its kernels outlive the tunnel.

    `secrets` are written as for a run. They and `hf_token` reach the server over SSH.
    """
    python = python_version(python)
    (as_a_run := RunSpec("jupyter", secrets=tuple(secrets))).check()
    variables = {
        variable: (await fleet.project.secrets.get(name)).rstrip("\r\n")
        for variable, name in as_a_run.secret_variables.items()
    }
    variables |= {"HF_TOKEN": hf_token} if hf_token else {}
    view = await fleet.status(target, prices=False)
    if has_live_run(view):
        say(f"{view.name} has a live run, so a kernel cannot have the chips until that ends.")
    elif not post_training:
        (answer,) = await fleet.hosts.execute(view, f"test -d {BIN}", [worker], say=say)
        if answer.status or python:
            await setup(fleet, view, python=python, say=say)
    if view.slice.hosts > 1:
        say(f"{view.name} has {view.slice.hosts} hosts, and JAX in one kernel waits for the rest.")
    fresh = _POST_TRAINING | ({"python": python} if python else {}) if post_training else None
    page = f"lab/tree/{_POST_TRAINING['name']}" if post_training else "lab"
    arguments = {"fresh": fresh, "variables": variables}
    found = await _start(fleet, view, worker, "jupyter", arguments, say)
    async with fleet.hosts.tunnel(view, found["port"], port, worker, say) as local:
        yield f"http://127.0.0.1:{local}/{page}?token={found['token']}"


@contextlib.asynccontextmanager
async def tensorboard(
    fleet: Fleet,
    target: Target,
    logdir: str | None = None,
    *,
    worker: int = 0,
    port: int = 0,
    say: Say = quiet,
) -> AsyncIterator[str]:
    """Yield its URL, with its token. It shows `logdir`, the run's output bucket or ~/workdir."""
    view = await fleet.status(target, prices=False)
    output = _OUTPUT.search(view.run.command) if view.run else None
    logdir = logdir or (output[1] if output else "~/workdir")
    say(f"TensorBoard reads {logdir}.")
    found = await _start(fleet, view, worker, "tensorboard", {"logdir": logdir}, say)
    async with fleet.hosts.tunnel(view, found["port"], port, worker, say) as local:
        yield f"http://127.0.0.1:{local}/?token={found['token']}"


async def stop(
    fleet: Fleet, target: Target, server: Literal["jupyterlab", "tensorboard"], worker: int = 0
) -> bool:
    """End it, and with JupyterLab its kernels. Returns whether it was running."""
    pool, slice = await fleet.hosts.enter(target, quiet, [worker])
    result = await programs.call(pool, slice, worker, "notebooks.servers:stop", {"name": server})
    return bool(result["stopped"])


def local_hf_token() -> str:
    """Read this machine's token from where Hugging Face's own tools look for it."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    file = Path(os.environ.get("HF_TOKEN_PATH") or f"{home}/token").expanduser()
    token = os.environ.get("HF_TOKEN", "").strip()
    with contextlib.suppress(OSError, UnicodeError), open_text(file) as saved:
        token = token or saved.read().strip()
    if not token or not token.isprintable():
        raise InvalidInput("There is no Hugging Face token here. Set HF_TOKEN, or: hf auth login")
    return token


async def _start(
    fleet: Fleet, view: SliceView, worker: int, server: str, arguments: dict[str, Any], say: Say
) -> Any:
    pool, slice = await fleet.hosts.enter(view, say, [worker])
    # Hosts that share a machine have loopback addresses, and each keeps to its own.
    own = slice.endpoints[worker].internal
    arguments = arguments | {"address": own if own.startswith("127.") else "127.0.0.1"}
    function = f"notebooks.{server}:start"
    return await programs.call(
        pool, slice, worker, function, arguments, lambda text: say(f"worker {worker}: {text}")
    )
