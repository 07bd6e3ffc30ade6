"""Hold the keyboard while something is on its way, so that typing ahead sets nothing off."""

from textual.app import ComposeResult

from tpudeck_tui.cockpit.dialogs.dialog import Dialog
from tpudeck_tui.cockpit.widgets.text import Text


class Waiting(Dialog[None]):
    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._news = Text("news")

    def content(self) -> ComposeResult:
        yield self._news
        yield Text("how", "Esc goes back.")

    def say(self, text: str) -> None:
        self._news.set(text)
