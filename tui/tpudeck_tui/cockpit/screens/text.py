"""A screenful of text to scroll through: a raw resource, or what a command printed."""

from collections.abc import Iterable, Sequence

from textual.strip import Strip
from textual.widget import Widget

from tpudeck import Snapshot
from tpudeck_tui.cockpit.widgets.lines import Lines, Row, one_line, text_of
from tpudeck_tui.cockpit.widgets.page import Page
from tpudeck_tui.cockpit.widgets.pane import SIDEWAYS, Pane


class _TextPane(Pane):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.top = self._left = 0

    def move(self, lines: int) -> None:
        self.top = max(min(self.top + lines, len(self.rows) - self.size.height), 0)
        self.refresh()

    def shift(self, steps: int) -> None:
        self._left = max(self._left + steps * SIDEWAYS, 0)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        row = self.rows[self.top + y] if self.top + y < len(self.rows) else ()
        cells, skip = [], self._left
        for cell in row:
            text = one_line(text_of(cell)[: skip + 4 * self.size.width])
            cells.append((text[skip:], "plain" if isinstance(cell, str) else cell[1]))
            skip = max(skip - len(text), 0)
        return self.strip([" ", *cells])


class TextPage(Page):
    NAME = "text"

    def __init__(self, title: str, waiting: str) -> None:
        super().__init__()
        self._heading_text, self._line, self._pane = title, Lines("title", height=1), _TextPane()
        self._pane.rows = [[(waiting, "quiet")]]

    def body(self) -> Iterable[Widget]:
        return self._line, self._pane

    def pane(self) -> Widget:
        return self._pane

    def fill(self, rows: Sequence[Row]) -> None:
        self._pane.rows = rows
        self._pane.move(0)
        self.redraw()

    def show(self, snapshot: Snapshot) -> None:
        count = len(self._pane.rows)
        more = f"  {count:,} lines" if count > self._pane.size.height > 0 else ""
        self._line.show([(self._heading_text, "strong"), (more, "quiet")])

    def action_copy(self) -> None:
        lines = [one_line("".join(map(text_of, row))) for row in self._pane.rows]
        self.app.copy_to_clipboard("\n".join(lines))
        self.cockpit.tell(f"Copied {len(lines):,} lines, if this terminal allows it.")
