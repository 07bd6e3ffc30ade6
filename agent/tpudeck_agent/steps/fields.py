"""The loss of a line that gives an epoch and no step."""

from __future__ import annotations

from .reader import StepReader


def loss_alone(line: str) -> float | None:
    reading = StepReader().feed(line) if "oss" in line and "poch" in line else None
    return reading.loss if reading else None
