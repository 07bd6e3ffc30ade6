"""The part of a page that the movement keys and the wheel act on."""

from textual import events

from tpudeck_tui.cockpit.widgets.lines import Drawn

_WHEEL_LINES = 3
SIDEWAYS = 20  # the columns by which text shifts
_FAR = 10**9


class Pane(Drawn):
    DEFAULT_CSS = "Pane { height: 1fr; }"

    def move(self, lines: int) -> None:
        raise NotImplementedError

    def shift(self, steps: int) -> None:
        """Move sideways, if there is anywhere to go."""

    def action_left(self) -> None:
        self.shift(-1)

    def action_right(self) -> None:
        self.shift(1)

    def action_up(self) -> None:
        self.move(-1)

    def action_down(self) -> None:
        self.move(1)

    def action_page_up(self) -> None:
        self.move(-max(self.size.height - 2, 1))

    def action_page_down(self) -> None:
        self.move(max(self.size.height - 2, 1))

    def action_top(self) -> None:
        self.move(-_FAR)

    def action_bottom(self) -> None:
        self.move(_FAR)

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self.move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.move(_WHEEL_LINES)
