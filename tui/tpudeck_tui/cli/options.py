"""What the commands share: options, confirmation, and a way to run with a Fleet."""

import asyncio
import functools
import os
import re
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tpudeck import Settings, SliceView, TpudeckError
from tpudeck.concurrency import in_thread
from tpudeck.model.text import inert

if TYPE_CHECKING:
    from tpudeck import Fleet

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Invocation:
    """The options that may stand before or after the verb."""

    project: str | None = None
    zone: str | None = None
    debug: bool = False
    read_only: bool = False

    def settings(self) -> Settings:
        if self.zone and "," in self.zone and click.get_current_context().info_name != "up":
            raise click.UsageError("Only `up` takes several zones. Give one, or none for all.")
        if (
            self.project
            and "," in self.project
            and click.get_current_context().info_name not in ("tpudeck", "list", "cost")
        ):
            raise click.UsageError(
                "Only the cockpit, `list` and `cost` take several projects. Give one."
            )
        return Settings.load(self.project)

    def fleet(self) -> "Fleet":
        from tpudeck import Fleet  # the cockpit draws its first frame without it

        return Fleet(self.settings(), zone=self.zone, read_only=self.read_only)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        setattr(context.ensure_object(Invocation), str(option.name), value)


def shared_options(command: F) -> F:
    option = functools.partial(click.option, expose_value=False, callback=_remember)
    command = option("--debug", is_flag=True, help="Show a traceback on failure.")(command)
    command = option("--read-only", is_flag=True, help="Refuse to change anything.")(command)
    command = option("--zone", metavar="ZONE", help="Look, or create, only here.")(command)
    return option("--project", metavar="ID", help="By default, tpudeck's or gcloud's.")(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")
bucket_option = click.option(
    "--bucket",
    metavar="gs://...",
    help="The run store to use. By default, the one in the settings.",
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
# For commands that change something and have nothing to ask, so that scripts can always pass it.
idle_yes_option = click.option("--yes", "-y", is_flag=True, expose_value=False, hidden=True)


def with_fleet(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        async def main(fleet: "Fleet") -> None:
            async with fleet:
                await command(fleet, **arguments)

        try:
            asyncio.run(main(click.get_current_context().obj.fleet()))
        except KeyboardInterrupt:
            say("\nInterrupted. What was already asked for carries on; `tpudeck list` shows it.")
            sys.exit(130)

    return shared_options(run)


def say(text: str) -> None:
    click.echo(inert(text), err=True)


def warn(*problems: str | None) -> None:
    for problem in filter(None, problems):
        say(f"Warning: {problem}")


async def confirm(
    yes: bool,
    view: SliceView | None,
    question: str,
    details: list[str],
    word: str | None = None,
    flag: str = "--yes",
) -> None:
    """Return only if the person agrees: with `y`, or by typing the word if there is one."""
    if view and view.someone_elses:
        from tpudeck_tui.messages import stakes

        say(stakes.ownership(view))
    if yes:
        return
    if not sys.stdin.isatty():
        raise TpudeckError(f"{question} There is no terminal to ask at. Add {flag} to go ahead.")
    say("\n".join([question, *(f"  {line}" for line in details)]))
    click.echo(f"Type {word} to confirm: " if word else "Go ahead? [y/N] ", nl=False, err=True)
    answer = (await in_thread(lambda: os.read(0, 1024))).decode(errors="replace").strip()
    if not (answer == word if word else answer.lower() in ("y", "yes")):
        raise TpudeckError("Not confirmed, so nothing was changed.")


class Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, bare_unit: str | None = None) -> None:
        self._bare_unit = bare_unit

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhd]?)", str(value).strip().lower())
        if not found or not (unit := found[2] or self._bare_unit or "s" * (found[1] == "0")):
            self.fail(f"{value!r} is not a duration. Write it like 45s, 30m or 2h.", param, ctx)
        return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[unit]
