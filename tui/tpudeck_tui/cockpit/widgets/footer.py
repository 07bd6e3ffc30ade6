"""The bottom line: the keys of the page, as many as fit, or the prompt."""

from collections.abc import Callable, Sequence

from textual import events

from tpudeck_tui.cockpit.actions import Action
from tpudeck_tui.cockpit.widgets.lines import Cell, Lines, Row


class Footer(Lines):
    def __init__(self, chosen: Callable[[str], None]) -> None:
        super().__init__("footer", "panel", height=1)
        self._chosen = chosen
        self._offered: list[Action] = []

    def offer(self, actions: Sequence[Action], width: int) -> None:
        self._offered = offered = [action for action in actions if action.footer and action.keys]
        while offered and sum(map(_width, offered)) > width:
            offered.remove(min(reversed(offered), key=lambda action: action.footer))
        row: list[Cell] = []
        for action in offered:
            row += [(action.key, "warn" if action.changes else "accent"), f" {action.label}", "  "]
        self.show(row[:-1])

    def show_prompt(self, row: Row) -> None:
        self._offered = []
        self.show(row)

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for action in self._offered:
            if event.x < (edge := edge + _width(action)):
                return self._chosen(action.id)
        return None


def _width(action: Action) -> int:
    return len(action.key) + len(action.label) + 3
