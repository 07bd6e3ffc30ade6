"""Commands about what happened: why, history and metrics. Each takes a run, or a slice."""

import click

from tpudeck import Fleet, HistoryEntry, Metric, diagnose_folder
from tpudeck.model import wording
from tpudeck.model.text import inert
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import say, verbs


@verbs.command()
@click.argument("name", required=False)
@click.option("--logs", "folder", metavar="DIR", help="Read worker-N.log and worker-N.exit here.")
async def why(fleet: Fleet, name: str | None, folder: str | None, as_json: bool) -> None:
    """Say what caused the run's latest failure, and what to do."""
    if name and folder is None:
        cause = await fleet.why(name)
    elif folder and name is None:
        cause = diagnose_folder(folder)
    else:
        raise click.UsageError("Give either the name of a run or a slice, or --logs DIR.")
    if as_json:
        output.print_json(cause)
    else:
        evidence = (f"  | {line}" for line in cause.evidence)
        click.echo(inert("\n".join([wording.why_line(cause), *evidence, cause.advice])))


def _event_row(entry: HistoryEntry) -> list[object]:
    attempt, step = entry.attempt or wording.NONE, wording.whole(entry.step)
    return [output.moment(entry.time), entry.name, attempt, step, entry.kind, entry.by, entry.text]


def _metric_row(point: Metric) -> list[object]:
    pace = wording.pace(point.throughput, point.unit)
    return [output.moment(point.time), point.attempt, point.step, wording.loss(point.loss), pace]


@verbs.command()
@click.argument("name", required=False)
async def history(fleet: Fleet, name: str | None, as_json: bool) -> None:
    """Show the timeline of a run, of a slice's runs, or of all runs."""
    entries = await fleet.history(name)
    if as_json:
        output.print_json(entries)
    elif entries:
        heading = "TIME SLICE ATTEMPT> STEP> EVENT BY DETAIL"
        output.print_table(heading, [_event_row(entry) for entry in entries])
    else:
        say("Nothing has been run from this machine yet.")


@verbs.command()
@click.argument("name")
async def metrics(fleet: Fleet, name: str, as_json: bool) -> None:
    """Show the step, loss and throughput of every attempt.

    With --json, `values` has every other number that was logged at each step.
    """
    points = await fleet.metrics(name)
    if as_json:
        output.print_json(points)
    elif points:
        output.print_table("TIME ATTEMPT> STEP> LOSS> THROUGHPUT", [*map(_metric_row, points)])
    else:
        say("No steps could be read in its logs. `tpudeck run --step-pattern` teaches a format.")
