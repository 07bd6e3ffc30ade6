"""Ask before something is lost or paid for."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Input

from tpudeck_tui.cockpit.dialogs.dialog import Dialog, Text


class Confirm(Dialog[bool]):
    """Agreed to with `y`, or, given a word, by typing it and pressing enter."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "scroll(-1)"),
        Binding("down", "scroll(1)"),
    ]

    def __init__(self, question: str, about: str, details: Sequence[str], word: str | None = None):
        super().__init__(question, classes="grave" if word else None)
        self._about, self._details, self._word = about, details, word

    def content(self) -> ComposeResult:
        yield Text("about", self._about)
        with VerticalScroll(id="details", can_focus=False):
            for detail in self._details:
                yield Horizontal(Text("bullet", "•"), Text("detail", detail))
        if self._word:
            yield Text("how", f"Type {self._word} and press enter. Esc cancels.")
            yield Input(compact=True)
        else:
            yield Text("how", "Press y to go ahead. Esc cancels.")

    def action_scroll(self, lines: int) -> None:
        self.query_one("#details").scroll_relative(y=lines, animate=False)

    def on_key(self, event: events.Key) -> None:
        if not self._word and event.key in ("y", "n"):
            event.stop()
            self.close(event.key == "y")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip() == self._word:
            self.close(True)
        else:
            self.query_one("#how", Text).set(f"That is not {self._word}. Try again, or press esc.")
