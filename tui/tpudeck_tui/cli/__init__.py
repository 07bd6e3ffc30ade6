"""The `tpudeck` command. Each module here that has COMMANDS adds its own."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

import click

from tpudeck.errors import InvalidInput, TpudeckError
from tpudeck_tui.cli import interactive
from tpudeck_tui.cli.options import Invocation, say, shared_options

_ALIASES = {"health": "status", "logs-all": "logs"}  # tpuz's names
_YOUNG_OBJECTS = 20_000  # at the default of 700, collections take a tenth of a start
_COMMONEST = ("slices", "hosts", "logs", "runs")


class _Commands(click.Group):
    """Loads modules only until it has found the verb, so that none pays for all the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(str(command.name) for command in _commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from tpudeck_tui.cli.completion import completing

        cmd_name = _ALIASES.get(cmd_name, cmd_name)
        if found := next((command for command in _commands() if command.name == cmd_name), None):
            return completing(found)
        self.commands = {str(command.name): command for command in _commands()}  # to suggest from
        return None


def _commands() -> Iterator[click.Command]:
    from pkgutil import iter_modules  # the cockpit, which has no verb, starts without it

    for name in dict.fromkeys([*_COMMONEST, *(found.name for found in iter_modules(__path__))]):
        yield from getattr(importlib.import_module(f"{__name__}.{name}"), "COMMANDS", ())


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tpudeck")
@shared_options
@click.pass_context
def tpudeck(context: click.Context) -> None:
    """A cockpit for Google Cloud TPU fleets. With no command, it opens the cockpit."""
    if context.invoked_subcommand is None:
        interactive.cockpit(context.obj)


def main() -> None:
    """It ends abruptly, as a thread that is still in a C library can crash an orderly exit."""
    try:
        _run()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            raise
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(int(ending.code or 0))


def _run() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    invocation = Invocation()
    logging.basicConfig(format="Warning: %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")  # libraries' notes to their developers
    try:
        tpudeck(prog_name="tpudeck", obj=invocation)
    except Exception as error:
        if invocation.debug:
            raise
        from tpudeck_emulator import EmulatorError

        expected = isinstance(error, TpudeckError | EmulatorError)
        say(
            "Error: "
            + (str(error) if expected else f"{error!r}. This is a bug: --debug shows where it is.")
        )
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
