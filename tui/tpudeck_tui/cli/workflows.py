"""Commands that chain several steps, as tpuz has them."""

import sys
from typing import Any

import click
from msgspec.structs import replace

from tpudeck import Fleet, RunSpec, SliceSpec
from tpudeck.config.run_options import CODE, SUPERVISION, Option
from tpudeck.errors import Exists, NotFound
from tpudeck.model import wording
from tpudeck.model.credentials import redacted
from tpudeck.workflows import debugging, training
from tpudeck_tui.cli.options import confirm, say, verbs, warn
from tpudeck_tui.cli.run_options import run_flags, with_flags
from tpudeck_tui.cli.run_words import unsent_script
from tpudeck_tui.cli.runs import exit_as, report_launch
from tpudeck_tui.messages import confirmations

_DEFAULT_TYPE = "v4-8"
_accelerator_option = click.option(
    "--accelerator", "-a", metavar="TYPE", help=f"[default: the slice's, or {_DEFAULT_TYPE}]"
)


async def _wanted(fleet: Fleet, name: str, accelerator: str | None, spec: RunSpec) -> SliceSpec:
    """Check the run, and describe its slice. One that exists keeps its type, zone and pricing."""
    fleet.check(spec)
    warn(unsent_script(spec))
    try:
        found = (await fleet.status(name, prices=False)).slice
    except NotFound:
        return SliceSpec(name, accelerator or _DEFAULT_TYPE, (fleet.zone,) if fleet.zone else ())
    return SliceSpec(name, accelerator or found.accelerator, (found.ref.zone,), found.pricing)


@verbs.command()
@click.argument("name")
@click.argument("command")
@_accelerator_option
@run_flags()
async def train(
    fleet: Fleet, name: str, command: str, accelerator: str | None, **options: Any
) -> None:
    """Create a spot slice, set it up, run COMMAND and follow it. Ctrl-C leaves it running."""
    spec = with_flags(RunSpec(command), options)
    view = await training.train(fleet, await _wanted(fleet, name, accelerator, spec), spec, say)
    await report_launch(fleet, view, follow=True)


@verbs.command("run-once")
@click.argument("name")
@click.argument("command")
@click.argument("more_files", nargs=-1, metavar="")
@_accelerator_option
@run_flags(*CODE, Option("collect", "FILE...", "Copy these into ./outputs at the end."))
@run_flags(*SUPERVISION, "budget", "bucket", "cross_region")
async def run_once(
    fleet: Fleet, name: str, accelerator: str | None, yes: bool, **options: Any
) -> None:
    """Create a spot slice, run COMMAND to its end, collect files, and delete the slice."""
    if (more_files := options["more_files"]) and not options["collect"]:
        raise click.UsageError(f"{redacted(more_files[0])!r} is left over. Put COMMAND in quotes.")
    options["collect"] += more_files
    collect_to = "outputs" if options["collect"] else None
    spec = with_flags(RunSpec(options["command"], collect_to=collect_to), options)
    wanted = await _wanted(fleet, name, accelerator, spec)
    try:
        run = await training.run_once(fleet, replace(wanted, exclusive=True), spec, say)
    except Exists:
        view = await fleet.status(name, prices=False)
        question = f"{name} exists already. Delete it when this run ends?"
        await confirm(yes, view, question, confirmations.losses(view, "delete"), word=name)
        run = await training.run_once(fleet, wanted, spec, say)
    exit_as(run)


@verbs.command()
@click.argument("name")
@click.argument("command")
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    help="Preemptions to come back from.",
)
@run_flags("resume")
async def watch(fleet: Fleet, name: str, command: str, retries: int, resume: str | None) -> None:
    """Run COMMAND with the last launch's code and packages, and wait through preemptions."""
    exit_as(await training.watch(fleet, name, command, retries, say, resume))


@verbs.command()
@click.argument("name")
@click.option("--setup", metavar="COMMAND", help="A shell command to run first.")
async def repl(fleet: Fleet, name: str, setup: str | None) -> None:
    """Open the trainer's Python on worker 0."""
    sys.exit(await debugging.repl(fleet, name, setup, say))


@verbs.command()
@click.argument("name")
@click.argument("command")
@click.option("--port", type=int, default=debugging.DEBUG_PORT, show_default=True)
async def debug(fleet: Fleet, name: str, command: str, port: int) -> None:
    """Run COMMAND with worker 0 under debugpy, reached on this machine's loopback."""
    exit_as(await debugging.debug(fleet, name, command, port, say))


@verbs.command()
@click.argument("name")
@click.argument("accelerator")
async def scale(fleet: Fleet, name: str, accelerator: str, yes: bool) -> None:
    """Delete the slice, and create one like it of another type."""
    view = await fleet.status(name, prices=False)
    wanted = SliceSpec(name, accelerator, (view.slice.ref.zone,), view.slice.pricing)
    prices = confirmations.price_lines(await fleet.spend.quote(wanted))
    question = f"Replace {name} ({wording.identity(view)}) with a {accelerator}?"
    await confirm(yes, view, question, [*confirmations.losses(view, "scale"), *prices], word=name)
    await fleet.scale(view, accelerator, say)
    again = f" After any setup, `tpudeck run {name}` repeats its last launch." if view.run else ""
    say(f"{name} is a {accelerator} now.{again}")
