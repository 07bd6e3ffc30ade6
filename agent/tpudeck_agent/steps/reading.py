"""What one line says about a trainer's progress, and the numbers that it is written in."""

import re
from typing import NamedTuple

# Every repeat is bounded, so that a long run of digits costs no more than a short one.
COUNT = r"(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15})"
ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")  # colours and cursor movements
SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}


class Reading(NamedTuple):
    step: int | None = None
    total: int | None = None  # the last step that the trainer plans, if it says
    loss: float | None = None  # may be nan or inf
    throughput: float | None = None
    unit: str = ""  # of throughput: "tokens/s/device", "steps/s"...
    rounded: bool = False  # the counter is rounded (6.04kit), so healthy steps can look frozen
    per_epoch: bool = False  # the counter is not known to be global: going back to 0 is normal
    saved: int | None = None  # the line says that this step's checkpoint was saved
    resumed: int | None = None  # the line says that this step's checkpoint was restored


class Figures(NamedTuple):
    """Numbers that were logged at one step."""

    step: int
    loss: float | None  # the training loss
    values: dict[str, float]  # every other number, by its name


def number(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.replace(",", ""))
    except ValueError:
        return None


def count(text: str | None) -> int | None:
    found = number(text)
    return int(found) if found is not None and 0 <= found < 1e15 and found.is_integer() else None


def rate(text: str | None) -> float | None:
    found = number(text)
    return found if found is not None and 0 <= found < 1e18 else None


def steps_a_second(duration: str | None, unit: str = "s") -> float | None:
    found = rate(duration)
    return 1 / (found * _SECONDS[unit]) if found and found > 1e-12 else None
