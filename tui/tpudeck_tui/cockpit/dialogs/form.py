"""A few fields to fill in, with what they amount to shown below them as they are typed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.suggester import SuggestFromList
from textual.widgets import Input

from tpudeck_tui.cockpit.dialogs.dialog import Dialog, Text

T = TypeVar("T")

_TYPING_PAUSE = 0.15


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    value: str = ""
    hint: str = ""
    suggestions: Sequence[str] = ()  # the right arrow accepts one


class Form(Dialog[T]):
    """A form whose `parse` makes its result of the fields' text, or raises an error to show."""

    BINDINGS: ClassVar[list[BindingType]] = [
        # At once, so that the keys that follow in one burst go to the next field.
        Binding("tab,down", "app.focus_next", priority=True),
        Binding("shift+tab,up", "app.focus_previous", priority=True),
    ]
    DEFAULT_CSS = """
    Form .field { height: 1; }
    Form .field Text { width: 13; color: $text-muted; }
    Form .field Input { width: 1fr; }
    Form #outcome { margin-top: 1; max-height: 4; }
    Form #outcome.refused { color: $error; }
    """

    def __init__(
        self,
        title: str,
        fields: Sequence[Field],
        parse: Callable[[dict[str, str]], T],
        preview: Callable[[T], Awaitable[str]],
    ) -> None:
        super().__init__(title)
        self._fields, self._parse, self._preview = fields, parse, preview

    def content(self) -> ComposeResult:
        for field in self._fields:
            suggester = SuggestFromList(field.suggestions) if field.suggestions else None
            with Horizontal(classes="field"):
                yield Text("label", field.label)
                yield Input(
                    field.value, field.hint, name=field.name, suggester=suggester, compact=True
                )
        yield Text("outcome")
        yield Text("how", "Tab moves between fields. Enter goes on, and esc cancels.")

    def on_input_changed(self) -> None:
        self.run_worker(self._show_preview, exclusive=True)  # type: ignore[arg-type]

    def on_input_submitted(self) -> None:
        try:
            self.close(self._parsed())
        except Exception as error:  # no slip in a field is worth the actions under way
            self.workers.cancel_node(self)
            self._say(str(error), refused=True)

    def _parsed(self) -> T:
        return self._parse({str(field.name): field.value.strip() for field in self.query(Input)})

    async def _show_preview(self) -> None:
        await asyncio.sleep(_TYPING_PAUSE)
        try:
            self._say(await self._preview(self._parsed()))
        except Exception:
            self._say("")  # it is half typed; enter says what is wrong

    def _say(self, text: str, refused: bool = False) -> None:
        for outcome in self.query("#outcome").results(Text):
            outcome.set(text)
            outcome.set_class(refused, "refused")
