"""Commands that open a slice to other programs: tunnel and ssh-config."""

import asyncio
import contextlib
import sys

import click

from tpudeck import Fleet
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import say, verbs


@verbs.command()
@click.argument("name")
@click.argument("remote_port", type=int)
@click.argument("local_port", type=int, required=False)
@click.option("--worker", "-w", type=int, default=0, show_default=True)
async def tunnel(
    fleet: Fleet, name: str, remote_port: int, local_port: int | None, worker: int
) -> None:
    """Reach a worker's port from this machine alone, until Ctrl-C.

    LOCAL_PORT is the same as REMOTE_PORT unless given, and 0 picks a free one.
    """
    wanted = remote_port if local_port is None else local_port
    async with fleet.hosts.tunnel(name, remote_port, wanted, worker, say) as port:
        click.echo(f"127.0.0.1:{port}")
        say(f"That leads to port {remote_port} on worker {worker} of {name}. Ctrl-C closes it.")
        with contextlib.suppress(asyncio.CancelledError):  # Ctrl-C is how it is meant to end
            await asyncio.Event().wait()


@verbs.command("ssh-config")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--write", is_flag=True, help="Include these slices' hosts from ~/.ssh/config.")
async def ssh_config(fleet: Fleet, names: tuple[str, ...], write: bool, as_json: bool) -> None:
    """Print a host for each worker, for ssh, rsync and VS Code: NAME, NAME.0, NAME.1 and so on.

    They stay valid when the slice is recreated.
    """
    if write and not names:
        raise click.UsageError("Name the slices to write, as each would hide a host of its name.")
    program = [sys.executable, "-Pm", "tpudeck_tui", "ssh-proxy"]
    hosts = await fleet.hosts.ssh_config(names, program, fleet.zone)
    if write:
        path = fleet.hosts.install_ssh_config(hosts)
        say(f"{path} now includes {', '.join(hosts)}. Try: ssh {next(iter(hosts))}")
    if as_json:
        output.print_json(hosts)
    elif not write:
        click.echo("\n".join(hosts.values()), nl=False)


@verbs.command("ssh-proxy", hidden=True)
@click.argument("name")
@click.argument("worker", type=int)
async def ssh_proxy(fleet: Fleet, name: str, worker: int) -> None:
    """The ProxyCommand of the hosts that ssh-config prints."""
    await fleet.hosts.relay(name, worker, fleet.zone is not None, say)
