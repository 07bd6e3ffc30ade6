"""Spend over time, as a bar for each day or hour."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from textual.strip import Strip

from tpudeck.model.spend import Statement
from tpudeck.model.wording import rough_money
from tpudeck_tui.cockpit.widgets.lines import Cell, Drawn, Row, spread
from tpudeck_tui.cockpit.widgets.theme import Tone

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = 10
_WIDEST = 6
_KEY: dict[Tone, str] = {"good": "■ covered", "bad": "■ over budget", "quiet": "░ projected"}


class _Bar(NamedTuple):
    label: str
    usd: float
    payable: float
    tone: Tone  # of what is payable; "quiet" if it is still to come


class Bars(Drawn):
    def __init__(self) -> None:
        super().__init__()
        self._bars: Sequence[_Bar] = ()
        self._unit = "day"
        self._rows: tuple[object, list[Row]] = (None, [])

    def show(self, statement: Statement) -> None:
        self._unit = "hour" if statement.period == "today" else "day"
        budget = statement.cost.daily_budget if self._unit == "day" else None
        bars = []
        for label, spent in statement.series:
            usd, payable = float(spent.usd or 0), float(spent.payable_usd or 0)
            over = budget is not None and payable > budget
            bars.append(_Bar(label, usd, payable, "bad" if over else "accent"))
        for label, spent in statement.forecast:
            bars.append(_Bar(label, usd := float(spent.usd or 0), usd, "quiet"))
        if bars != self._bars:
            self._bars, self._rows = bars, (None, [])
            self.refresh()

    def render_line(self, y: int) -> Strip:
        if self._rows[0] != self.size:
            self._rows = self.size, self._draw()
        return self.strip(self._rows[1][y] if y < len(self._rows[1]) else ())

    def _draw(self) -> list[Row]:
        room, height = self.size.width - _AXIS - 2, self.size.height - 1
        if not self._bars or room < 1 or height < 1:
            return []
        bars = _merged(self._bars, math.ceil(len(self._bars) / room))
        top, step = max(bar.usd for bar in bars), min(room // len(bars), _WIDEST)
        rows: list[Row] = []
        for y in range(height):
            label = rough_money(Decimal(top)) if y == 0 else f"per {self._unit}" if y == 1 else ""
            cells: list[Cell] = [(f"{label:>{_AXIS - 1}} {'┤' if y == 0 else '│'}", "quiet")]
            blocks = (_block(bar, top, height, height - 1 - y) for bar in bars)
            for tone, alike in groupby(blocks, lambda block: block[1]):
                text = "".join((block * max(step - 1, 1)).ljust(step) for block, _ in alike)
                cells.append((text, tone))
            rows.append(cells)
        return [*rows, self._scale(bars, step)]

    def _scale(self, bars: Sequence[_Bar], step: int) -> Row:
        first, last = (bar.label.rpartition("T")[2] for bar in (self._bars[0], self._bars[-1]))
        tones = {bar.tone for bar in bars}
        tones |= {"good" for bar in bars if bar.payable < bar.usd}
        key: list[Cell] = [(f"  {words}", tone) for tone, words in _KEY.items() if tone in tones]
        width = len(bars) * step + (1 if step > 1 else 2)
        scale = spread([(first, "quiet"), *key], [("" if last == first else last, "quiet")], width)
        return [" " * (_AXIS + 1), *scale]


def _block(bar: _Bar, top: float, height: int, level: int) -> tuple[str, Tone]:
    """Draw one cell of a bar. Any spend at all shows, with what is payable at the bottom."""
    eighths = max(round(8 * height * bar.usd / top), 1) if bar.usd else 0
    filled = min(max(eighths - 8 * level, 0), 8)
    if bar.tone == "quiet":
        return "░" if filled >= 4 or (filled and not level) else " ", "quiet"
    middle = (level + filled / 16) * top / height
    covered = bar.payable < min(middle, bar.usd) and (level > 0 or not bar.payable)
    return _EIGHTHS[filled], "good" if covered else bar.tone


def _merged(bars: Sequence[_Bar], each: int) -> list[_Bar]:
    """Take the mean of so many at a time, so that the scale still reads per day."""
    groups = (bars[at : at + each] for at in range(0, len(bars), each))
    return [
        _Bar(
            group[0].label,
            sum(bar.usd for bar in group) / len(group),
            sum(bar.payable for bar in group) / len(group),
            "bad" if any(bar.tone == "bad" for bar in group) else group[0].tone,
        )
        for group in groups
    ]
