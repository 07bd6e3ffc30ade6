"""What the emulator tells the person who drives it."""

import difflib
from collections.abc import Iterable


class EmulatorError(Exception):
    """A request that the emulator cannot carry out, with the cause and the next step."""


def unknown(kind: str, given: str, choices: Iterable[str]) -> EmulatorError:
    """The error for a name that is not among the choices, pointing at the nearest one."""
    nearest = difflib.get_close_matches(given, list(choices), n=1, cutoff=0)
    advice = f"Did you mean {nearest[0]}?" if nearest else "It has none yet: create one first."
    return EmulatorError(f"The emulator has no {kind} named {given}. {advice}")


def require_worker(name: str, worker: int, count: int) -> None:
    if worker not in range(count):
        raise EmulatorError(f"{name} has no worker {worker}. Choose one from 0 to {count - 1}.")
