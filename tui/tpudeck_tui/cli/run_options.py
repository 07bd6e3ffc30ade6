"""The options that the commands which launch a run share."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from tpudeck import Fleet, RunSpec, SliceView
from tpudeck.config import env_files
from tpudeck.limits.regions import CrossRegion
from tpudeck.model import credentials
from tpudeck.model.runs import DEFAULT_RECOVERIES, DEFAULT_RETRIES, RESUME_FLAG
from tpudeck_tui.cli.options import Duration, F, confirm, say


class Dollars(click.ParamType[float]):
    name = "usd"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip().lower()
        if text in ("none", "off"):
            return math.inf
        amount = r"(\d{1,12}|[1-9]\d{0,2}(,\d{3}){1,3})?(\.\d+)?"
        found = re.fullmatch(rf"(?:\$|usd)? ?({amount}) ?(?:\$|usd)?", text, re.ASCII)
        if not found or not (dollars := float(found[1].replace(",", "") or 0)):
            problem = f"{value!r} is not a number of dollars above 0. Write it like 50 or 12.50."
            self.fail(problem, param, ctx)
        return dollars


def _variables(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            # Anything but a name in capitals may be the value itself.
            name = pair if re.fullmatch(r"[A-Z_]+\d?", pair) else "NAME"
            raise click.BadParameter(f"one has no value. Write it as {name}=VALUE.")
    return dict(each.partition("=")[::2] for pair in pairs for each in _listed(pair))


def _listed(pair: str) -> list[str]:
    """tpuz takes A=1,B=2 for two variables, while MESH=1,2,4 and VMODULE=a=1,b=2 are each one."""
    name, _, value = pair.partition("=")
    if "=" in value.partition(",")[0]:  # its value is itself a list of settings
        return [pair]
    pieces = re.split(r", ?(?=[A-Z_][A-Z0-9_]*=)", pair)
    if len(pieces) > 1:
        names = ", ".join(piece.partition("=")[0] for piece in pieces)
        say(f"--env sets {names}. If that was all one value of {name}, put it in an --env-file.")
    for piece in pieces:
        if found := re.search(r",([a-z_]\w*)=", piece):
            whole = piece.partition("=")[0]
            say(f"--env takes {found[1]}= as part of {whole}. To set it apart, repeat --env.")
    return pieces


resume_option = click.option(
    "--resume", metavar="RUN", help="Continue this run, with its name, and its code unless --sync."
)
_CODE = (
    click.option(
        "--name", "run_name", metavar="RUN", help="For a new run: $TPUDECK_RUN.  [default: made up]"
    ),
    resume_option,
    click.option("--sync", metavar="DIR", help="Copy this folder to each worker, and run there."),
    click.option(
        "--env",
        multiple=True,
        metavar="K=V",
        callback=_variables,
        help="Set a variable, or several as A=1,B=2."
        " One that looks like a credential is kept secret.",
    ),
    click.option("--setup", metavar="COMMAND", help="Run this first, and again on each new slice."),
    click.option("--skip-setup", is_flag=True, default=None, help="Leave --setup out, this once."),
    click.option("--rerun-setup", is_flag=True, default=None, help="Reinstall the packages too."),
    click.option("--pip", metavar="PACKAGES", help="Install these for the trainer, beside JAX."),
    click.option("--python", metavar="VERSION", help="Give the trainer this Python, such as 3.12."),
    click.option(
        "--env-file",
        "env_files",
        multiple=True,
        metavar="FILE",
        help="Set the variables in this file of K=V lines, as --env does.",
    ),
    click.option(
        "--secret",
        "secrets",
        multiple=True,
        metavar="[VAR=]NAME",
        help="Have each host read this from Secret Manager, into the trainer's environment.",
    ),
    click.option(
        "--checkpoints",
        metavar="FOLDER",
        help="Orbax's folder. Each attempt is given its newest complete step.",
    ),
    click.option("--resume-flag", metavar="FLAG", help=f"How.  [default: {RESUME_FLAG}]"),
)


_SUPERVISION = (
    click.option(
        "--retries",
        type=click.IntRange(0),
        metavar="N",
        help=f"Restarts after crashes in a row with no progress.  [default: {DEFAULT_RETRIES}]",
    ),
    click.option(
        "--recover/--no-recover",
        default=None,
        help="Recreate the slice after a preemption.  [default: on spot slices from `tpudeck up`]",
    ),
    click.option(
        "--max-recoveries",
        type=click.IntRange(0),
        metavar="N",
        help=f"Preemptions to come back from.  [default: {DEFAULT_RECOVERIES}]",
    ),
    click.option(
        "--hang-timeout",
        type=Duration(),
        help="Restart after this long with no progress, in the setup too; 0s never does."
        "  [default: 30m]",
    ),
    click.option(
        "--hang-ceiling",
        type=Duration(),
        help="Restart after this long where a hang is in doubt.  [default: 8 times the timeout]",
    ),
    click.option(
        "--join-timeout",
        type=Duration(),
        help="Fail after waiting this long for a worker or for the chips.  [default: 30m]",
    ),
    click.option(
        "--step-pattern",
        metavar="REGEX",
        help="How to read its progress: a group named step, and perhaps loss and throughput.",
    ),
    click.option(
        "--notify",
        multiple=True,
        metavar="URL",
        help="A Slack or other webhook, told of each failure, preemption, stall and finish.",
    ),
)

idle_option = click.option(
    "--idle-timeout",
    type=Duration(),
    help="Delete the slice after this long with its chips free and nobody logged in.",
)
region_option = click.option(
    "--cross-region",
    is_flag=True,
    default=None,
    help="Accept the bill for buckets outside the slice's region.",
)
budget_option = click.option(
    "--budget",
    type=Dollars(),
    help="Save and delete the slice once this is spent. `none` lifts an earlier run's.",
)
_GUARDS = (
    budget_option,
    click.option(
        "--teardown/--no-teardown",
        default=None,
        help="Delete the slice when the run succeeds or fails.",
    ),
    click.option(
        "--collect",
        multiple=True,
        metavar="PATH",
        help="Copy this off the hosts when the run ends: to its bucket, or else to this machine.",
    ),
    click.option("--collect-to", metavar="DIR", help="With no bucket, where.  [default: .]"),
    idle_option,
    region_option,
)


def _together(options: Sequence[Callable[[Any], Any]]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


code_options = _together(_CODE)
supervision_options = _together(_SUPERVISION)
guard_options = _together(_GUARDS)


def amended(base: RunSpec, options: dict[str, Any]) -> RunSpec:
    """With what was given on the command line. Variables and secrets are added to the base's."""
    given = {key: value for key, value in options.items() if value not in (None, (), {})}
    if given.keys() & {"env", "env_files", "setup", "checkpoints"}:  # these may name another bucket
        base = replace(base, cross_region=False)
    if given.keys() & {"run_name", "resume"}:  # either one overrides both of the base's
        given |= {"name": given.pop("run_name", None), "resume": given.get("resume")}
    env, unsynced = dict(base.env), list(base.unsynced)
    for path in given.pop("env_files", ()):
        env |= (variables := env_files.read(path))
        if credentials.among(variables):
            unsynced.append(str(Path(path).expanduser().resolve()))
    given["unsynced"] = tuple(dict.fromkeys(unsynced))
    given["env"] = env | given.get("env", {})
    given["secrets"] = tuple(dict.fromkeys((*base.secrets, *given.get("secrets", ()))))
    return replace(base, **given)


async def launched(
    fleet: Fleet, view: SliceView, spec: RunSpec, replacing: bool, yes: bool
) -> SliceView:
    """Launch, asking first if a bucket is in another region."""
    try:
        return await fleet.run(view, spec, replace=replacing, say=say)
    except CrossRegion as refusal:
        if not (yes or sys.stdin.isatty()):
            raise
        await confirm(yes, None, "Pay for every byte between regions?", refusal.mismatches)
    return await fleet.run(view, replace(spec, cross_region=True), replace=replacing, say=say)
