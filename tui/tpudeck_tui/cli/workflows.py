"""Commands that chain several steps, as tpuz has them."""

import sys
from typing import Any

import click
from msgspec.structs import replace

from tpudeck import Fleet, RunSpec, SliceSpec
from tpudeck.errors import Exists, NotFound
from tpudeck.model import wording
from tpudeck.model.credentials import redacted
from tpudeck.workflows import debugging, training
from tpudeck_tui.cli.logs import print_logs
from tpudeck_tui.cli.options import (
    bucket_option,
    confirm,
    idle_yes_option,
    say,
    warn,
    with_fleet,
    yes_option,
)
from tpudeck_tui.cli.run_options import (
    amended,
    budget_option,
    code_options,
    guard_options,
    region_option,
    resume_option,
    supervision_options,
)
from tpudeck_tui.cli.run_words import unsent_script
from tpudeck_tui.cli.runs import exit_as
from tpudeck_tui.messages import promises, stakes

_DEFAULT_TYPE = "v4-8"
_accelerator_option = click.option(
    "--accelerator", "-a", metavar="TYPE", help=f"[default: the slice's, or {_DEFAULT_TYPE}]"
)


async def _wanted(fleet: Fleet, name: str, accelerator: str | None, spec: RunSpec) -> SliceSpec:
    """A slice that exists need not be described again."""
    fleet.check(spec)
    warn(unsent_script(spec))
    try:
        found = (await fleet.status(name, prices=False)).slice
    except NotFound:
        return SliceSpec(name, accelerator or _DEFAULT_TYPE, (fleet.zone,) if fleet.zone else ())
    return SliceSpec(name, accelerator or found.accelerator, (found.ref.zone,), found.pricing)


@click.command()
@click.argument("name")
@click.argument("command")
@_accelerator_option
@code_options
@supervision_options
@guard_options
@bucket_option
@idle_yes_option
@with_fleet
async def train(fleet: Fleet, name: str, accelerator: str | None, **options: Any) -> None:
    """Create a spot slice, set it up, run COMMAND and follow it. Ctrl-C leaves it running."""
    spec = amended(RunSpec(""), options)
    view = await training.train(fleet, await _wanted(fleet, name, accelerator, spec), spec, say)
    say("\n".join(promises.of_launch(view, await fleet.deployed_keepers())))
    await print_logs(fleet, view, None, None, follow=True, as_json=False)
    exit_as(await fleet.wait(view))


@click.command("run-once")
@click.argument("name")
@click.argument("command")
@click.argument("more_files", nargs=-1, metavar="")
@_accelerator_option
@code_options
@click.option(
    "--collect", multiple=True, metavar="FILE...", help="Copy these into ./outputs at the end."
)
@supervision_options
@budget_option
@bucket_option
@region_option
@yes_option
@with_fleet
async def run_once(
    fleet: Fleet,
    name: str,
    accelerator: str | None,
    more_files: tuple[str, ...],
    yes: bool,
    **options: Any,
) -> None:
    """Create a spot slice, run COMMAND to its end, collect files, and delete the slice."""
    if more_files and not options["collect"]:
        raise click.UsageError(f"{redacted(more_files[0])!r} is left over. Put COMMAND in quotes.")
    options["collect"] += more_files
    spec = amended(
        RunSpec(""), {**options, "collect_to": "outputs" if options["collect"] else None}
    )
    wanted = await _wanted(fleet, name, accelerator, spec)
    try:
        run = await training.run_once(fleet, replace(wanted, exclusive=True), spec, say)
    except Exists:
        view = await fleet.status(name, prices=False)
        question = f"{name} exists already. Delete it when this run ends?"
        await confirm(yes, view, question, stakes.losses(view, "delete"), word=name)
        run = await training.run_once(fleet, wanted, spec, say)
    exit_as(run)


@click.command()
@click.argument("name")
@click.argument("command")
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    help="Preemptions to come back from.",
)
@resume_option
@idle_yes_option
@with_fleet
async def watch(fleet: Fleet, name: str, command: str, retries: int, resume: str | None) -> None:
    """Run COMMAND with the last launch's code and packages, and wait through preemptions."""
    exit_as(await training.watch(fleet, name, command, retries, say, resume))


@click.command()
@click.argument("name")
@click.option("--setup", metavar="COMMAND", help="A shell command to run first.")
@idle_yes_option
@with_fleet
async def repl(fleet: Fleet, name: str, setup: str | None) -> None:
    """Open the trainer's Python on worker 0."""
    sys.exit(await debugging.repl(fleet, name, setup, say))


@click.command()
@click.argument("name")
@click.argument("command")
@click.option("--port", type=int, default=debugging.DEBUG_PORT, show_default=True)
@idle_yes_option
@with_fleet
async def debug(fleet: Fleet, name: str, command: str, port: int) -> None:
    """Run COMMAND with worker 0 under debugpy, reached on this machine's loopback."""
    exit_as(await debugging.debug(fleet, name, command, port, say))


@click.command()
@click.argument("name")
@click.argument("accelerator")
@yes_option
@with_fleet
async def scale(fleet: Fleet, name: str, accelerator: str, yes: bool) -> None:
    """Delete the slice, and create one like it of another type."""
    view = await fleet.status(name, prices=False)
    wanted = SliceSpec(name, accelerator, (view.slice.ref.zone,), view.slice.pricing)
    prices = [
        line for quote in await fleet.spend.quote(wanted) for line in stakes.quote_lines(quote)
    ]
    question = f"Replace {name} ({wording.identity(view)}) with a {accelerator}?"
    await confirm(yes, view, question, [*stakes.losses(view, "scale"), *prices], word=name)
    await fleet.scale(view, accelerator, say)
    say(
        f"{name} is a {accelerator} now."
        + f" After any setup, `tpudeck run {name}` repeats its last launch." * bool(view.run)
    )


COMMANDS = (train, run_once, watch, repl, debug, scale)
