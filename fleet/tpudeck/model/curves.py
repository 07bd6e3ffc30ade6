"""A run's metrics as lines to plot against the step, one for each attempt."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from tpudeck.model.views import Metric

Curve = list[tuple[float, float]]

_MOST_POINTS = 4000
_SHORTEST = 0.001  # lines read from a file's past all arrive at once, and so say nothing of time


def losses(metrics: Sequence[Metric]) -> list[Curve]:
    return [
        [(p.step, p.loss) for p in points if p.loss is not None] for points in _attempts(metrics)
    ]


def step_times(metrics: Sequence[Metric]) -> list[Curve]:
    """Return the seconds that each step took, by the times at which they were logged."""
    return [
        [
            (after.step, (after.time - before.time) / (after.step - before.step))
            for before, after in pairwise(points)
            if after.step > before.step and after.time - before.time >= _SHORTEST
        ]
        for points in _attempts(metrics)
    ]


def _attempts(metrics: Sequence[Metric]) -> list[list[Metric]]:
    thinned = [*metrics[: -1 : len(metrics) // _MOST_POINTS + 1], *metrics[-1:]]
    return [list(points) for _, points in groupby(thinned, lambda point: point.attempt)]
