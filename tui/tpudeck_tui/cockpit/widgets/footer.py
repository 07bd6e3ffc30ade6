"""The bottom line: the keys of the page, as many as fit, or a line to type on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual import events

from tpudeck_tui.cockpit.actions import Action
from tpudeck_tui.cockpit.widgets.lines import Cell, Lines, Row

_MAX_CHARS = 4000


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
                self._chosen(action.id)
                break


def _width(action: Action) -> int:
    return len(action.key) + len(action.label) + 3


@dataclass
class Prompt:
    """A line to type on. It takes keys in order, from the one after the key that opened it.

    A widget that must first be mounted and focused would let a quick typist's next letters act as
    commands.
    """

    label: str
    done: Callable[[str | None], None]  # given None if it is cancelled
    text: str = ""
    hint: str = ""
    changed: Callable[[str], None] | None = None
    refusal: str = ""

    def take(self, event: events.Key | events.Paste) -> None:
        if isinstance(event, events.Paste):
            text = self.text + event.text.strip("\r\n").replace("\t", " ")
        elif event.key == "backspace":
            text = self.text[:-1]
        elif event.key == "ctrl+w":
            text = self.text[: self.text.rstrip().rfind(" ") + 1]
        elif event.key == "ctrl+u":
            text = ""
        else:
            text = self.text + (event.character or "") if event.is_printable else self.text
        self.refusal = ""
        if len(text) > _MAX_CHARS or not text.isprintable():  # a part of a command is another one
            self.refusal = f"Not taken: this is for one line, of up to {_MAX_CHARS:,} characters."
        elif text != self.text:
            self.text = text
            if self.changed:
                self.changed(text)

    def row(self, width: int) -> Row:
        if self.refusal:
            return [(self.refusal, "bad")]
        room = max(width - len(self.label) - 5, 1)
        hint = "" if self.text else f" {self.hint}"
        return [(f"{self.label} ", "accent"), self.text[-room:], ("█", "accent"), (hint, "quiet")]
