"""The box that every dialog stands in, its text, and the dialogs that wait and confirm."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from tpudeck.model.text import inert

T = TypeVar("T")


class Text(Static):
    """Text that wraps. It is shown as it is, with no markup, and takes no room while empty."""

    def __init__(self, id: str, text: str = "") -> None:
        super().__init__(inert(text), id=id, markup=False)
        self.text = inert(text)
        self.display = bool(text)

    def set(self, text: str) -> None:
        if (text := inert(text)) != self.text:
            self.text, self.display = text, bool(text)
            self.update(text)


class Dialog(ModalScreen[T]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "cancel", priority=True)]
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 60%; }
    Dialog #dialog {
        width: 76; max-width: 100%; height: auto; max-height: 100%;
        padding: 0 2; border: round $primary; background: $surface;
    }
    Dialog.grave #dialog { border: round $error; }
    Dialog #question { text-style: bold; }
    Dialog #about { color: $text-muted; max-height: 4; }
    Dialog #details { height: auto; max-height: 55vh; margin: 1 0; scrollbar-size: 1 1; }
    Dialog #details Horizontal { height: auto; }
    Dialog #detail { width: 1fr; }
    Dialog #bullet { width: 2; }
    Dialog #how { color: $warning; }
    Dialog Input, Dialog Input:focus { background: $background; background-tint: 0%; }
    Dialog Input:focus { background: $panel; }
    """

    def __init__(self, question: str, classes: str | None = None) -> None:
        super().__init__(classes=classes)
        self._question = question

    def content(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog"):
            yield Text("question", self._question)
            yield from self.content()

    def on_mount(self) -> None:
        for field in self.query(Input):
            field.cursor_blink = False
        self.set_focus(next(iter(self.query(Input)), None))

    def close(self, result: T | None) -> None:
        """Close it once, though a second key can arrive before the first has closed it."""
        if self.is_active:
            self.dismiss(result)

    def action_cancel(self) -> None:
        self.close(None)


class Waiting(Dialog[None]):
    """Holds the keyboard while something is on its way, so that typing ahead sets nothing off."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._news = Text("news")
        self.say = self._news.set

    def content(self) -> ComposeResult:
        yield self._news
        yield Text("how", "Esc goes back.")


class Confirm(Dialog[bool]):
    """Asks before something is lost or paid for. It takes `y`, or else the word typed out."""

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
