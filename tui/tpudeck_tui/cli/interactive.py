"""The two commands that take over the terminal. Textual is loaded only here."""

import os
import sys

from tpudeck import TpudeckError
from tpudeck.config.login_source import find_source
from tpudeck_tui.cli.options import Invocation, verbs


def _require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TpudeckError("The cockpit needs a terminal. In a script, use `tpudeck list --json`.")


def cockpit(invocation: Invocation) -> None:
    find_source()
    settings = invocation.settings()
    settings.require_project()
    _require_terminal()
    from tpudeck_tui.cockpit.app import Cockpit, Scope

    scope = Scope(settings, invocation.zone, invocation.read_only)
    sys.exit(Cockpit(scope, emulated="TPUDECK_EMULATOR" in os.environ).run_until_quit())


@verbs.command()
def demo() -> None:
    """Open the cockpit on a throw-away emulated fleet."""
    _require_terminal()
    from tpudeck_tui.demo import run_demo

    sys.exit(run_demo())
