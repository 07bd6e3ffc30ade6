"""A table that formats only the rows in sight, however many there are."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip

from tpudeck_tui.cockpit.widgets.lines import Cell, Row, fit, one_line, text_of
from tpudeck_tui.cockpit.widgets.pane import Pane

T = TypeVar("T")

_GAP = 2
_MARGIN = 2


@dataclass(frozen=True)
class Column:
    title: str
    width: int
    right: bool = False
    grows_to: int = 0  # takes spare room, up to this width
    optional: int = 0  # when room is short, the highest goes first


class Table(Pane, Generic[T]):
    class Opened(Message):
        """A row was double-clicked."""

    @dataclass
    class HeadingClicked(Message):
        column: Column

    def __init__(
        self,
        columns: Sequence[Column],
        key: Callable[[T], Hashable],
        cells: Callable[[T], Row],
        moved: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.columns, self._key, self._cells, self._moved = columns, key, cells, moved
        self.rows: Sequence[T] = ()
        self.is_marked: Callable[[T], bool] = lambda _: False
        self.sorted_by: tuple[str, bool] = ("", False)  # a title, and whether it descends
        self._empty = ""
        self._cursor = self._top = 0
        self.steered = False  # whether the cursor follows its row
        self._fitted: tuple[object, dict[int, int]] = (None, {})

    @property
    def selected(self) -> T | None:
        return self.rows[self._cursor] if self.rows else None

    @property
    def shown_columns(self) -> list[Column]:
        return [self.columns[index] for index in self._widths()]

    def show(self, rows: Sequence[T], empty: str = "") -> None:
        """Replace the rows. Once a person has moved the cursor, it stays on its row."""
        before, cursor = self.selected, self._cursor
        self.rows, self._empty = rows, empty
        if self.steered and before is not None:
            wanted = self._key(before)
            if cursor >= len(rows) or self._key(rows[cursor]) != wanted:
                cursor = self._index_of(wanted)
        self._place(cursor)
        self.refresh()

    def select(self, key: Hashable) -> None:
        self.move(self._index_of(key) - self._cursor)

    def _index_of(self, key: Hashable) -> int:
        """Find the row with this key. If there is none, the cursor stays where it is."""
        return next((at for at, row in enumerate(self.rows) if self._key(row) == key), self._cursor)

    def move(self, lines: int) -> None:
        before, top = self._cursor, self._top
        self.steered = True
        self._place(before + lines)
        if top == self._top:
            for at in (before, self._cursor):
                self.refresh(Region(0, at - top + 1, self.size.width, 1))
        else:
            self.refresh()
        self._moved()

    def on_resize(self) -> None:
        self._place(self._cursor)

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            edge = _MARGIN
            for index, width in self._widths().items():
                if event.x < (edge := edge + width + _GAP):
                    self.post_message(self.HeadingClicked(self.columns[index]))
                    return
        elif (row := self._top + event.y - 1) < len(self.rows):
            self.move(row - self._cursor)
            if event.chain == 2:
                self.post_message(self.Opened())

    def _place(self, cursor: int) -> None:
        room = max(self.size.height - 1, 1)
        self._cursor = cursor = max(min(cursor, len(self.rows) - 1), 0)
        self._top = max(min(max(self._top, cursor - room + 1), cursor, len(self.rows) - room), 0)

    def render_line(self, y: int) -> Strip:
        if y == 0:
            return self.strip(self._laid_out("  ", self._heading()), "panel")
        if (index := self._top + y - 1) < len(self.rows):
            row, chosen = self.rows[index], index == self._cursor
            margin = ("▌" if chosen else " ") + ("✓" if self.is_marked(row) else " ")
            line = self._laid_out(margin, self._cells(row))
            return self.strip(line, "cursor" if chosen else "page")
        lines = [] if self.rows else self._empty.splitlines()
        return self.strip([f"  {lines[y - 2]}"] if 0 <= y - 2 < len(lines) else ())

    def _heading(self) -> Row:
        title, descending = self.sorted_by
        sorting: Cell = f"{title}{'↓' if descending else '↑'}", "accent"
        return [sorting if c.title == title else (c.title, "quiet") for c in self.columns]

    def _laid_out(self, margin: str, cells: Row) -> list[Cell]:
        line: list[Cell] = [(margin, "accent")]
        for index, room in self._widths().items():
            cell, gap = cells[index], " " * _GAP if len(line) > 1 else ""
            text = gap + fit(one_line(text_of(cell)), room, self.columns[index].right)
            line.append(text if isinstance(cell, str) else (text, cell[1]))
        return line

    def _widths(self) -> dict[int, int]:
        columns, width = self.columns, self.size.width
        if self._fitted[0] != (width, columns):
            widths = {index: column.width for index, column in enumerate(columns) if column.width}

            def spare() -> int:
                return width - _MARGIN - sum(widths.values()) - _GAP * (len(widths) - 1) - 1

            for index in sorted(widths, key=lambda index: -columns[index].optional):
                if spare() < 0 and columns[index].optional:
                    del widths[index]
            for index in widths:
                widths[index] += max(min(spare(), columns[index].grows_to - widths[index]), 0)
            self._fitted = (width, columns), widths
        return self._fitted[1]
