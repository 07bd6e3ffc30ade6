"""Commands about what happened: runs, why, history and metrics."""

import time

import click

from tpudeck import Fleet, HistoryEntry, Launch, Metric, RunSummary
from tpudeck.model import wording
from tpudeck.model.text import inert
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import say, verbs

_STALE_AFTER = 600.0


@verbs.command()
@click.argument("name", required=False)
async def runs(fleet: Fleet, name: str | None, as_json: bool) -> None:
    """List every run, newest first.

    With a run's NAME or id, show that run in full. With a slice's, list its runs.
    """
    found = await fleet.runs(name)
    if as_json:
        output.print_json(found)
    elif len(found) == 1 and name not in (None, found[0].slice):
        _print_in_full(found[0])
    elif found:
        heading = "NAME STATE SLICE STEP> LOSS> COST> DURATION> COMMIT"
        output.print_table(heading, [_row(run) for run in found])
        if any(run.uncommitted for run in found):
            say("A + after a commit stands for uncommitted changes.")
    else:
        say("There are no runs yet. Start one: tpudeck run SLICE 'COMMAND'")


def _row(run: RunSummary) -> list[str]:
    # A slice's name means its latest run, so a run that is named after one needs its id.
    name = f"{run.name} ({run.id})" if run.name == run.launches[0].slice else run.name
    return [
        name,
        _state(run),
        run.slice or wording.NONE,
        wording.whole(run.step),
        wording.loss(run.loss),
        wording.money(run.usd),
        _duration(run),
        _short_commit(run),
    ]


def _state(run: RunSummary) -> str:
    """Give its state, with the age of that news if nothing has confirmed it lately."""
    state = wording.run_state(run)
    if not run.ended and run.seen and time.time() - run.seen > _STALE_AFTER:
        return f"{state} ({wording.age(run.seen)} ago)"
    return state


def _duration(run: RunSummary) -> str:
    seconds = run.seconds(time.time())
    return wording.NONE if seconds is None else wording.span(seconds)


def _short_commit(of: RunSummary | Launch) -> str:
    if of.commit is None:
        return wording.NONE
    return f"{of.commit[:7]}+" if of.uncommitted else of.commit[:7]


def _print_in_full(run: RunSummary) -> None:
    tree = "with uncommitted changes" if run.uncommitted else "with no uncommitted changes"
    facts = {
        "Run": f"{run.name} ({run.id})",
        "State": f"{_state(run)}: {run.reason}" if run.reason else _state(run),
        "Owner": run.owner,
        "Command": run.command,
        "Setup": run.setup,
        "Commit": run.commit and f"{run.commit}, {tree}",
        "Variables": ", ".join(run.env),
        "Packages": ", ".join(run.packages),
        "Step": wording.whole(run.step),
        "Loss": wording.loss(run.loss),
        "Cost": f"{wording.money(run.usd)} (an estimate)",
        "Duration": _duration(run),
    }
    for label, text in facts.items():
        click.echo(inert(f"{label:<11}{text or wording.NONE}"))
    click.echo()
    rows = [
        [output.moment(at.started), at.slice, at.zone, at.accelerator, _short_commit(at), at.state]
        for at in run.launches
    ]
    output.print_table("LAUNCHED SLICE ZONE TYPE COMMIT STATE", rows)


@verbs.command()
@click.argument("name", required=False)
@click.option("--logs", "folder", metavar="DIR", help="Read worker-N.log and worker-N.exit here.")
async def why(fleet: Fleet, name: str | None, folder: str | None, as_json: bool) -> None:
    """Say what caused a run's latest failure, and what to do.

    NAME is a run's name or id, or a slice's name for its latest run.
    """
    if name and folder is None:
        cause = await fleet.why(name)
    elif folder and name is None:
        from tpudeck import diagnose_folder  # only this form pays for loading the rules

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
    """Show the timeline of a run, of a slice's runs, or without NAME of all runs."""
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
    """Show the step, loss and throughput of every attempt of a run.

    NAME is a run's name or id, or a slice's name for its latest run.
    With --json, `values` has every other number that was logged at each step.
    """
    points = await fleet.metrics(name)
    if as_json:
        output.print_json(points)
    elif points:
        output.print_table("TIME ATTEMPT> STEP> LOSS> THROUGHPUT", [*map(_metric_row, points)])
    else:
        say("No steps could be read in its logs. `tpudeck run --step-pattern` teaches a format.")
