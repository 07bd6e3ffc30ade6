"""Check a user's own pattern, for a trainer whose lines nothing else reads."""

import re

_EXAMPLE = r"'it (?P<step>\d+) cost (?P<loss>\S+)'"
_GROUPS = ("step", "loss", "throughput")
# A repeat of nothing but a repeat, such as (\d+)+, takes exponential time on a near miss.
_REPEATED_REPEAT = r"(?<!\\)\((?:\?:|\?P<\w+>)?(?:\\.|\[[^\]]{1,80}\]|[^\\()])[+*]\)[+*]"


def check_pattern(pattern: str) -> None:
    """Raise ValueError, with the cause and the fix, unless `pattern` can read steps."""
    try:
        names = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"The step pattern is not a regular expression: {error}. Write one like {_EXAMPLE}."
        ) from None
    if "step" not in names:
        raise ValueError(f"The step pattern has no group named step. Add one, as in {_EXAMPLE}.")
    if unknown := [name for name in names if name not in _GROUPS]:
        raise ValueError(
            f"The step pattern has a group named {unknown[0]}, which nothing reads. "
            "Name it step, loss or throughput, or leave it unnamed."
        )
    if found := re.search(_REPEATED_REPEAT, pattern):
        raise ValueError(
            f"The step pattern repeats a repeat, {found[0]}, which can take hours on one line. "
            "Remove the last + or *."
        )
