"""A line to type on, in place of the footer.

It takes keys in the order that they arrive, from the one after the key that opened it. A widget
that must first be mounted and focused would let a quick typist's next letters act as commands.
"""

from collections.abc import Callable
from dataclasses import dataclass

from textual import events

from tpudeck_tui.cockpit.widgets.lines import Row

_MAX_CHARS = 4000


@dataclass
class Prompt:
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
