"""A Python prompt, and a debugger, on a slice."""

import asyncio
import re
import shlex
from pathlib import Path

from msgspec.structs import replace

from tpudeck.code.environment import BIN
from tpudeck.concurrency import cancel
from tpudeck.errors import InvalidInput
from tpudeck.fleet import Fleet
from tpudeck.model.progress import Say
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.views import RunView
from tpudeck.workflows.training import like_last_launch
from tpudeck_agent.protocol.layout import WORKDIR

DEBUG_PORT = 5678
_ADAPTER = "~/.tpudeck/debug-adapter"
_PUT_ADAPTER = "mkdir -p -m 700 ~/.tpudeck && printf %s {source} > {path} && chmod 700 {path}"
# As `-m debugpy`, whose flags cannot say what is to start the adapter.
_DEBUGPY = (
    f'import debugpy, os, runpy; debugpy.configure(python=os.path.expanduser("{_ADAPTER}"));'
    ' runpy.run_module("debugpy", run_name="__main__")'
)
# debugpy goes in a folder of its own, so that the trainer's packages stay as they are.
_DEBUGGED = """\
if [ "$TPUDECK_WORKER" = 0 ]; then
  export PYTHONPATH="$PYTHONPATH:$HOME/.tpudeck/debugpy"
  {python} -c 'import debugpy' 2> /dev/null || pip install -q --target ~/.tpudeck/debugpy debugpy
  {debugged}
else
  {command}
fi"""
# It is not called, since debugpy would take the caller for the debugger.
_UNTIL_LISTENING = (
    "for _ in $(seq 600); do grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp && break;"
    " sleep 0.2; done"
)
_PYTHON = re.compile(r"(\s*(?:\w+=\S*\s+)*\S*python[\d.]*(?:\s+-[uBO]+)*)\s+(\S.*)", re.S)


async def repl(fleet: Fleet, name: str, setup: str | None, say: Say) -> int:
    """Open the trainer's Python on worker 0 at this terminal, after any `setup` command."""
    pool, slice = await fleet.hosts.enter(name, say, [0])
    from tpudeck.hosts.commands import at_this_terminal

    start = f"export PATH={BIN}:$PATH; mkdir -p {WORKDIR} && cd {WORKDIR}"
    if setup:
        start += f" && eval {shlex.quote(setup)}"
    script = f"{start} && exec python3 -i"
    return await at_this_terminal(pool, slice, 0, script, 0, with_terminal=True)


async def debug(fleet: Fleet, name: str, command: str, port: int, say: Say) -> RunView:
    """Run it with worker 0 under debugpy, and keep a tunnel to that until the run ends.

    The other workers run it plainly, since JAX waits for all of them. If it is being debugged
    already, this only opens the tunnel again.
    """
    if not (parts := _PYTHON.fullmatch(command)):
        raise InvalidInput("The command must start Python itself, as in 'python train.py'.")
    view = await fleet.status(name, prices=False)
    async with fleet.hosts.tunnel(view, port, port, say=say) as local:
        own = view.slice.endpoints[0].internal
        listen = f"{own if own.startswith('127.') else '127.0.0.1'}:{port}"
        python = f"{parts[1]} -Xfrozen_modules=off"  # or debugpy can miss breakpoints
        debugged = f"{python} -c '{_DEBUGPY}' --listen {listen} --wait-for-client {parts[2]}"
        script = _DEBUGGED.format(python=parts[1], debugged=debugged, command=command)
        if not (view.live_run and view.live_run.command == script):
            source = shlex.quote(Path(__file__).with_name("debug_adapter.py").read_text())
            put = _PUT_ADAPTER.format(source=source, path=_ADAPTER)
            await fleet.hosts.execute(view, put, [0])
            spec = _for_debugging(await like_last_launch(fleet, name, script))
            view = await fleet.run(view, spec, say=say)

        async def announce() -> None:
            await fleet.hosts.execute(view, _UNTIL_LISTENING.format(port=port), [0])
            say(f"Attach your debugger to 127.0.0.1:{local}. The code is in ~/{WORKDIR}.")

        say(f"Waiting for debugpy. Ctrl-C closes only the tunnel; `tpudeck kill {name}` ends it.")
        announcing = asyncio.create_task(announce())
        try:
            return await fleet.wait(view, say)
        finally:
            await cancel(announcing)


def _for_debugging(last: RunSpec) -> RunSpec:
    # A breakpoint is no hang, and nobody wants a debugger to come back by itself.
    spec = replace(last, retries=0, hang_timeout=0, recover=False, notify=(), debugging=True)
    return replace(spec, checkpoints=None, resume_flag=None)  # it runs as typed, with no flag added
