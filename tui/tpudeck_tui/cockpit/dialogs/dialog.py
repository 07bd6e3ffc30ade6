"""The box that every dialog stands in."""

from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from tpudeck_tui.cockpit.widgets.text import Text

T = TypeVar("T")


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
        """A second key can arrive before the first has closed it."""
        if self.is_active:
            self.dismiss(result)

    def action_cancel(self) -> None:
        self.close(None)
