"""Commands about what happened: why, history and metrics. They accept a deleted slice."""

import time

import click

from tpudeck import Fleet, diagnose_folder
from tpudeck.model import wording
from tpudeck.model.text import inert
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import json_option, say, with_fleet


@click.command()
@click.argument("name", required=False)
@click.option("--logs", "folder", metavar="DIR", help="Read worker-N.log and worker-N.exit here.")
@json_option
@with_fleet
async def why(fleet: Fleet, name: str | None, folder: str | None, as_json: bool) -> None:
    """Say what caused the run's latest failure, and what to do."""
    if name and folder is None:
        cause = await fleet.why(name)
    elif folder and name is None:
        cause = diagnose_folder(folder)
    else:
        raise click.UsageError("Give either a slice's name or --logs DIR.")
    if as_json:
        output.print_json(cause)
    else:
        evidence = (f"  | {line}" for line in cause.evidence)
        click.echo(inert("\n".join([wording.why_line(cause), *evidence, cause.advice])))


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


@click.command()
@click.argument("name", required=False)
@json_option
@with_fleet
async def history(fleet: Fleet, name: str | None, as_json: bool) -> None:
    """Show the timeline of a slice's runs, or of all runs."""
    entries = await fleet.history(name)
    if as_json:
        output.print_json(entries)
    elif entries:
        rows = [
            [
                _when(e.time),
                e.name,
                e.attempt or wording.NONE,
                wording.whole(e.step),
                e.kind,
                e.by,
                e.text,
            ]
            for e in entries
        ]
        output.print_table("TIME SLICE ATTEMPT> STEP> EVENT BY DETAIL", rows)
    else:
        say("Nothing has been run from this machine yet.")


@click.command()
@click.argument("name")
@json_option
@with_fleet
async def metrics(fleet: Fleet, name: str, as_json: bool) -> None:
    """Show the step, loss and throughput of every attempt.

    With --json, `values` has every other number that was logged at each step.
    """
    points = await fleet.metrics(name)
    if as_json:
        output.print_json(points)
    elif points:
        rows = [
            [
                _when(p.time),
                p.attempt,
                p.step,
                wording.loss(p.loss),
                wording.pace(p.throughput, p.unit),
            ]
            for p in points
        ]
        output.print_table("TIME ATTEMPT> STEP> LOSS> THROUGHPUT", rows)
    else:
        say("No steps could be read in its logs. `tpudeck run --step-pattern` teaches a format.")


COMMANDS = (why, history, metrics)
