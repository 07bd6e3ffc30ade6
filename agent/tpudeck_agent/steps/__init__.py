"""Read the step, the loss and the throughput from what a trainer prints. No I/O.

A line enters at `reader`, which drops it unless it has a cue, and then goes through:

1. `multiline`, which joins a dict or a table, and `bars`, which parses a progress bar.
2. `fields`, which finds its numbers, and `meanings`, which classifies each by `names`.
3. `layouts`, which picks the counter, the loss and the rate. Steps 2 and 3 are cached by wording.
4. `tracker`, which applies what earlier lines said (`position`, `training_bar`, `pending`).

A new name for a counter, a loss or a rate goes in `names`. A line with no known word is dropped
before that is consulted, so also add it to `reader`'s `_CUES` and `_printed`. A new bar goes
in `bars`, and a new save message in `checkpoints`. `work` reads the lines that hold no step.
"""

from tpudeck_agent.steps.reader import StepReader, check_pattern
from tpudeck_agent.steps.reading import Figures, Reading

__all__ = ["Figures", "Reading", "StepReader", "check_pattern"]
