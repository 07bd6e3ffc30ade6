"""Read the step, the loss and the throughput from what a trainer prints. No I/O."""

from .custom import check_pattern
from .reader import StepReader
from .reading import Figures, Reading

__all__ = ["Figures", "Reading", "StepReader", "check_pattern"]
