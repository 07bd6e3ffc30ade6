"""Text that wraps."""

from textual.widgets import Static

from tpudeck.model.text import inert


class Text(Static):
    """Shows text as it is, with no markup, and takes no room while it has none."""

    def __init__(self, id: str, text: str = "") -> None:
        super().__init__(inert(text), id=id, markup=False)
        self.text = inert(text)
        self.display = bool(text)

    def set(self, text: str) -> None:
        if (text := inert(text)) != self.text:
            self.text, self.display = text, bool(text)
            self.update(text)
