"""`tpudeck keeper`."""

import asyncio
import contextlib

import click

from tpudeck import Fleet
from tpudeck.api.keeper import COST, MACHINE, ROLES, serve_until_signalled
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import Invocation, confirm, say, verbs
from tpudeck_tui.cli.run_options import run_flags


@verbs.group()
def keeper() -> None:
    """The process that recreates preempted slices. `run` starts one when it is needed."""


@keeper.command()
async def start(fleet: Fleet) -> None:
    """Start a keeper in the background, unless one is serving. An older one is replaced."""
    pid = await fleet.keeper.start()
    say(f"The keeper is serving, as process {pid}. Its log is {fleet.keeper.log_file}.")


@keeper.command()
async def stop(fleet: Fleet) -> None:
    """Stop the keeper. Training goes on, but nothing recovers it from a preemption."""
    say("The keeper has stopped." if await fleet.keeper.stop() else "No keeper was serving.")


@keeper.command()
async def status(fleet: Fleet, as_json: bool) -> None:
    """Say whether a keeper is serving."""
    pid, log = fleet.keeper.pid(), str(fleet.keeper.log_file)
    deployed = await fleet.keeper.deployed()
    for sentence in await fleet.keeper.outdated():
        say(sentence)
    if as_json:
        serving = bool(pid or deployed)
        return output.print_json({"serving": serving, "pid": pid, "log": log, "deployed": deployed})
    lines = [f"A keeper is serving here, as process {pid}. Its log is {log}."] if pid else []
    lines += [f"A deployed keeper is serving {bucket}." for bucket in deployed]
    return click.echo("\n".join(lines) or "No keeper is serving. Run `tpudeck keeper start`.")


@keeper.command()
@run_flags("bucket")
@click.option("--service-account", metavar="EMAIL", help="By default, Compute Engine's own.")
@click.option("--remove", is_flag=True, help="Delete the keeper's VM instead.")
async def deploy(
    fleet: Fleet, bucket: str | None, service_account: str | None, remove: bool, yes: bool
) -> None:
    """Put a keeper for the bucket on a small VM. Run it again to upgrade."""
    bucket = fleet.keeper.bucket(bucket)
    if remove:
        loss = "Its runs go on, but come back from a preemption only through a laptop's keeper."
        await confirm(yes, None, f"Delete the deployed keeper of {bucket}?", [loss])
        removed = await fleet.keeper.remove_deployed(bucket, say)
        say("The keeper's VM is deleted." if removed else f"{bucket} has no deployed keeper.")
        return
    say(f"The keeper runs on an {MACHINE} VM, which costs {COST}.\nIts account needs {ROLES}.")
    await confirm(yes, None, f"Deploy a keeper for {bucket}, replacing any that it has?", [])
    await fleet.keeper.deploy(bucket, service_account, say)
    say(f"The keeper is serving {bucket}. `tpudeck keeper deploy --remove` deletes it.")


@keeper.command()
@click.pass_obj
def serve(invocation: Invocation) -> None:
    """Be the keeper, in the foreground."""
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve_until_signalled(invocation.settings(), until_idle=False))
