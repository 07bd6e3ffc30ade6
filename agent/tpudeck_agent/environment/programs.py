"""Call one function of the agent's bundle for the library, in a process of its own.

Its keyword arguments arrive as JSON on standard input, so secrets stay out of the command line.
It prints progress with `say`, and its result as one line of JSON.
"""

import json
import pkgutil
import sys

PROGRESS = "tpudeck: "


class Failed(Exception):
    """Ends the program with a message for the user, and no traceback."""


def say(text: str) -> None:
    print(PROGRESS + text, flush=True)


def main(function: str) -> None:
    """`function` is written as in `environment.pins:read`."""
    try:
        result = pkgutil.resolve_name(f"tpudeck_agent.{function}")(**json.load(sys.stdin))
    except (Failed, OSError) as error:
        sys.exit(f"Error: {error}")
    if result is not None:
        print(json.dumps(result))
