"""The rows of a Scrollback that fit on the screen."""

import bisect
import textwrap
from collections.abc import Callable, Hashable

from textual import events
from textual.strip import Strip

from tpudeck.api.logs import Scrollback
from tpudeck.model.log_entries import Entry
from tpudeck_tui.cockpit.screens.logs.painting import Look, match_column, paint
from tpudeck_tui.cockpit.widgets.pane import SIDEWAYS, Pane
from tpudeck_tui.messages.log_wording import MOST_CHARS


class LogView(Pane):
    def __init__(self, moved: Callable[[], None]) -> None:
        super().__init__()
        self.scrollback: Scrollback | None = None
        self.wrap, self.search, self.empty = False, "", ""
        self._moved, self._left = moved, 0
        self._top: Entry | None = None  # None puts the cursor in the middle
        self._lines: list[tuple[Strip, Entry | None]] = []
        self._painted: dict[Hashable, list[Strip]] = {}
        self._ink: object = None
        self._centred = False  # on a line that was jumped to, until the cursor is moved

    def move(self, lines: int) -> None:
        if log := self.scrollback:
            if self.wrap and abs(lines) >= self.size.height - 2:  # a page holds fewer rows
                shown = len({entry for _, entry in self._lines})
                lines = max(shown - 1, 1) * (1 if lines > 0 else -1)
            log.move(lines)
            self._centred = False
            self._moved()

    def action_top(self) -> None:
        if self.scrollback:
            self.scrollback.to_start()
            self._moved()

    def action_bottom(self) -> None:
        if self.scrollback:
            self.scrollback.follow()
            self._moved()

    def shift(self, steps: int) -> None:
        self._left = min(max(self._left + steps * SIDEWAYS, 0), MOST_CHARS)
        self.draw()

    def reveal(self, entry: Entry) -> None:
        """Bring a line that was jumped to, and the match in it, well into sight."""
        look = self._look()
        column = match_column(entry, look) or 0
        self._left = 0 if column < look.room else column - look.room // 2
        self._top, self._centred = None, True

    def on_click(self, event: events.Click) -> None:
        entry = self._lines[event.y][1] if event.y < len(self._lines) else None
        if self.scrollback and entry:
            self.scrollback.go(entry)
            self._centred = False
            self._moved()

    def on_resize(self) -> None:
        if self._centred:  # as when "Searching…" gives its row back
            self._top = None
        self.draw()

    def render_line(self, y: int) -> Strip:
        if self._ink is not self.ink:
            self.draw()
        return self._lines[y][0] if y < len(self._lines) else self.strip(())

    def draw(self) -> None:
        self._ink = self.ink
        if self.scrollback and self.scrollback.rows and self.size.height:
            lines = self._arrange(self.scrollback)
        else:
            words = ["", *textwrap.wrap(self.empty, max(self.size.width - 2, 1))]
            lines = [(self.strip([(f" {line}", "quiet")]), None) for line in words]
        if lines != self._lines:
            self._lines = lines
            self.refresh()

    def _look(self) -> Look:
        hosts, brief = (log.hosts, log.folding) if (log := self.scrollback) else (1, False)
        return Look(self.ink, self.size.width, hosts, self.wrap, self._left, self.search, brief)

    def _arrange(self, log: Scrollback) -> list[tuple[Strip, Entry | None]]:
        """Fill the screen with rows, moving them as little as will keep the cursor's in sight."""
        rows, cursor, height, look = log.rows, log.index, self.size.height, self._look()
        earlier, self._painted = self._painted, {}

        def lines_of(at: int) -> list[tuple[Strip, Entry | None]]:
            row, odd, chosen = rows[at], log.is_odd(at), at == cursor and not log.following
            key = row.first, row.workers, odd, chosen, look
            strips = earlier.get(key) or paint(row, odd, chosen, look, self.app.console)
            self._painted[key] = strips
            return [(strip, row.first) for strip in strips]

        top = cursor - height // 2
        if self._top:
            top = bisect.bisect_left(rows, self._top, key=lambda row: row.first)
        lines, above, below = lines_of(cursor)[:height], cursor, cursor + 1
        room = height if self._top else height // 2 + 1
        while above > max(top, 0) and len(lines) + len(more := lines_of(above - 1)) <= room:
            lines, above = more + lines, above - 1
        while not log.following and below < len(rows) and len(lines) < height:
            lines, below = lines + lines_of(below), below + 1
        lines = lines[:height]
        while above > 0 and len(lines) < height:
            lines, above = lines_of(above - 1)[len(lines) - height :] + lines, above - 1
        if not log.loading:
            self._top = rows[above].first
        return lines
