"""A line plot in braille dots."""

import math
from collections.abc import Callable, Sequence

from plotille import Canvas
from rich.segment import Segment
from textual.strip import Strip

from tpudeck_tui.cockpit.widgets.lines import Drawn, fit

Points = Sequence[tuple[float, float]]  # in order of x
Label = Callable[[float], str]

_BLANK = "\u2800"
_AXIS = 9


class Plot(Drawn):
    DEFAULT_CSS = "Plot { height: 1fr; width: 1fr; }"

    def __init__(self, x_label: Label, y_label: Label, from_zero: bool = False) -> None:
        super().__init__()
        self._x_label, self._y_label, self._from_zero = x_label, y_label, from_zero
        self._content: tuple[str, Sequence[Points], str] = ("", (), "")
        self._drawn: tuple[object, list[Strip]] = (None, [])

    def show(self, title: str, series: Sequence[Points], empty: str = "") -> None:
        """Plot each series in a colour of its own, leaving out points that are not finite."""
        if (title, series, empty) != self._content:
            self._content, self._drawn = (title, series, empty), (None, [])
            self.refresh()

    def render_line(self, y: int) -> Strip:
        if self._drawn[0] != (self.size, self.ink):
            self._drawn = (self.size, self.ink), self._draw()
        return self._drawn[1][y] if y < len(self._drawn[1]) else self.strip(())

    def _draw(self) -> list[Strip]:
        title, given, empty = self._content
        heading = self.strip([(f" {title}", "strong")])
        width, height = self.size.width - _AXIS - 2, self.size.height - 2
        series = [_thinned(points, 2 * max(width, 1)) for points in given]
        if not any(series) or width < 4 or height < 1:
            return [heading, self.strip([("" if any(series) else f" {empty}", "quiet")])]
        xs, ys = zip(*(point for points in series for point in points), strict=True)
        left, right = min(xs), max(xs)
        low, high = min(*ys, 0) if self._from_zero else min(ys), max(ys)

        def dot(x: float, y: float) -> tuple[float, float]:
            across = (x - left) / (right - left) if right > left else 0
            up = (y - low) / (high - low) if high > low else 0
            return across * (2 * width - 1), up * (4 * height - 1)

        cells = [[(" ", 0)] * width for _ in range(height)]
        for number, points in enumerate(series):
            canvas = Canvas(width, height, 0, 0, 2 * width, 4 * height)
            for start, end in zip(points, [*points[1:], *points[-1:]], strict=True):
                canvas.line(*dot(*start), *dot(*end))
            for row, line in zip(cells, canvas.plot("\n").split("\n"), strict=True):
                for x, dots in enumerate(line):
                    if dots != _BLANK:
                        row[x] = dots, number
        ink, lines = self.ink, [heading]
        for y, row in enumerate(cells):
            label = self._y_label(high) if y == 0 else self._y_label(low) if y == height - 1 else ""
            axis = fit(label, _AXIS - 1, right=True) + (" ┤" if label else " │")
            drawn = (Segment(text, ink.hue(number)) for text, number in row)
            lines.append(
                Strip([Segment(axis, ink("quiet")), *drawn, Segment(" ", ink())]).simplify()
            )
        first, last = self._x_label(left), self._x_label(right)
        scale = " " * (_AXIS + 1) + first + last.rjust(width - len(first))
        return [*lines, self.strip([(scale, "quiet")])]


def _thinned(points: Points, most: int) -> Points:
    """Keep the lowest and highest of each group of points, so that no spike is lost."""
    finite = [point for point in points if math.isfinite(point[1])]
    if len(finite) <= 2 * most:
        return finite
    size, kept = math.ceil(len(finite) / most), [finite[0], finite[-1]]
    for at in range(0, len(finite), size):
        group = finite[at : at + size]
        kept += [min(group, key=lambda p: p[1]), max(group, key=lambda p: p[1])]
    return sorted(kept)
