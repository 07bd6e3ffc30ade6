"""Commands that go onto a slice's hosts: attach and ssh."""

import sys
from typing import Any

import click

from tpudeck import Fleet, InvalidInput, RunSpec
from tpudeck.config.run_options import CODE, Option
from tpudeck.model import wording
from tpudeck.model.worker_numbers import parse_workers
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import Duration, confirm, say, verbs
from tpudeck_tui.cli.run_options import run_flags, with_flags
from tpudeck_tui.cli.runs import launch
from tpudeck_tui.messages import confirmations, launch_summary


@verbs.command()
@click.argument("name")
@click.option(
    "--log",
    "log_files",
    multiple=True,
    metavar="FILE",
    help="Follow this file on each worker, rather than the output of the process on the chips.",
)
@click.option(
    "--recover",
    "command",
    default="",
    metavar="COMMAND",
    help="Take over with this command when that process fails or the slice is preempted.",
)
@run_flags(
    *CODE,
    Option("step_pattern", "REGEX", "How to read its progress, as for `run`."),
    Option("notify", "URL", "A webhook, as for `run`."),
)
@run_flags("idle_timeout", "cross_region", "bucket")
async def attach(
    fleet: Fleet, name: str, command: str, log_files: tuple[str, ...], yes: bool, **options: Any
) -> None:
    """Watch a slice that tpudeck did not launch, without disturbing its training."""
    spec = with_flags(RunSpec(command, attach=True, log_files=log_files), options)
    fleet.check(spec)
    view = await fleet.status(name, prices=False)
    details = list(confirmations.ATTACHING)
    if spec.command:
        details.append(
            "When that process ends, and its log does not say that it finished, runs the command."
        )
        if view.slice.pricing == "spot":
            details.append("After a preemption, deletes the dead slice and creates it again.")
    if spec.idle_timeout is not None:
        details.append("Deletes the slice, with its disks, once it has been idle for that long.")
    if harmless := not spec.command and spec.idle_timeout is None:
        say("\n".join(details))
    question = f"Attach to {name}, to {'take over' if spec.command else 'delete it when idle'}?"
    await confirm(yes or harmless, view, question, details)
    view = await launch(fleet, view, spec, False, yes)
    if view.run and (rule := launch_summary.idle(view.run)):
        say(f"Until you detach, {rule}")
    say(f"{name} is attached. Watch it: tpudeck logs {name}\nTo detach: tpudeck kill {name}")


def _workers(_: click.Context, __: click.Parameter, text: str) -> list[int] | None:
    if not text.strip():  # an unset variable must not run a command everywhere
        raise click.BadParameter("It is empty. Write it like 3, or 0-3,7, or all.")
    try:
        return None if (workers := parse_workers(text)) is None else sorted(workers)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None


@verbs.command()
@click.argument("name")
@click.argument("command", required=False)
@click.option(
    "--worker",
    "-w",
    "workers",
    default="0",
    callback=_workers,
    metavar="N|all",
    help="Such as 3, 0-7,12 or all.  [default: 0]",
)
@click.option(
    "--timeout", type=Duration(), help="On several workers, stop waiting after this long."
)
async def ssh(
    fleet: Fleet,
    name: str,
    command: str | None,
    workers: list[int] | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Open a shell on a worker, or run COMMAND. On several workers, equal answers are grouped."""
    if workers and len(workers) == 1 and not as_json and timeout is None:
        sys.exit(await fleet.hosts.shell(name, workers[0], command, say))
    if command is None:
        raise click.UsageError("A shell is for one worker. Give a COMMAND, or -w N.")
    answers = await fleet.hosts.execute(name, command, workers, timeout, say)
    if as_json:
        output.print_json(answers)
    else:
        for answer in answers:
            click.echo("\n".join([wording.answer_heading(answer), *wording.answer_lines(answer)]))
    sys.exit(0 if all(answer.status == 0 for answer in answers) else 1)
