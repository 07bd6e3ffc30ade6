"""Read durations and amounts of money as people write them."""

import math
import re

from tpudeck.errors import InvalidInput

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str, bare_unit: str | None = None) -> float:
    """Return the seconds in a text such as 30m. Any number but 0 needs a unit, or `bare_unit`."""
    if found := re.fullmatch(r"(\d{1,12}(?:\.\d*)?) ?([smhd]?)", text.strip().lower()):
        number, unit = float(found[1]), found[2] or bare_unit
        if unit or not number:
            return number * _SECONDS[unit or "s"]
    raise InvalidInput(f"{text!r} is not a duration. Write it like 45s, 30m or 2h.")


def parse_budget(text: str) -> float:
    """Return the dollars in a text such as $1,000. `none` is infinite, and lifts a budget."""
    if (plain := text.strip().lower()) in ("none", "off"):
        return math.inf
    amount = r"(\d{1,12}|[1-9]\d{0,2}(,\d{3}){1,3})?(\.\d+)?"
    found = re.fullmatch(rf"(?:\$|usd)? ?({amount}) ?(?:\$|usd)?", plain, re.ASCII)
    if not found or not (dollars := float(found[1].replace(",", "") or 0)):
        raise InvalidInput(
            f"{text!r} is not a number of dollars above 0. Write it like 50 or 12.50."
        )
    return dollars
