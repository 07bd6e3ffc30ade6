"""The frame that every full screen shares: header, problems, body, activity and keys."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widget import Widget

from tpudeck import Slice, SliceView, Snapshot
from tpudeck.model import wording
from tpudeck_tui.cockpit.widgets.footer import Footer
from tpudeck_tui.cockpit.widgets.lines import Cell, Lines, Row, fit, length, one_line, spread
from tpudeck_tui.cockpit.widgets.prompt import Prompt
from tpudeck_tui.cockpit.widgets.theme import Tone
from tpudeck_tui.messages import spend_wording

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit

_NOTICE_LINES = 4
_ACTIVITY_LINES = 5


class Page(Screen[None]):
    NAME = ""  # that of its folder
    AUTO_FOCUS = ""

    def __init__(self) -> None:
        super().__init__()
        self.prompt: Prompt | None = None
        self._header = Lines("header", "panel", height=1)
        self._notices, self._activity = Lines("notices"), Lines("activity", "panel")
        self._footer = Footer(lambda action: self.cockpit.do(action))
        self._laid = False

    @property
    def cockpit(self) -> "Cockpit":
        return cast("Cockpit", self.app)

    def body(self) -> Iterable[Widget]:
        return ()

    def pane(self) -> Widget | None:
        """What takes the actions that the page itself does not, such as movement."""
        return None

    def show(self, snapshot: Snapshot) -> None:
        """Bring the body up to date. It is called twice a second while the page is on top."""

    def selected(self) -> SliceView | None:
        return None

    def targets(self) -> list[SliceView]:
        """What an action on slices applies to."""
        return [view] if (view := self.selected()) else []

    def in_sight(self) -> list[SliceView]:
        """The marked slices, or else all that the page lists."""
        return self.targets()

    def unmark(self) -> None:
        pass

    @property
    def frame_rows(self) -> int:
        """What notices and activities take, besides the header and the footer."""
        return len(self._notices.rows) + len(self._activity.rows)

    def worker(self) -> int:
        """The one that a shell opens on."""
        return 0

    def ask(
        self,
        label: str,
        done: Callable[[str | None], None],
        text: str = "",
        hint: str = "",
        changed: Callable[[str], None] | None = None,
    ) -> None:
        """Take a line of text in place of the footer. `done` gets None if it is cancelled."""
        self.prompt = Prompt(label, text, done, changed, hint)
        self._show_footer()

    def type(self, event: events.Key | events.Paste) -> None:
        assert self.prompt
        prompt, key = self.prompt, event.key if isinstance(event, events.Key) else ""
        if key == "enter" and prompt.refusal:
            prompt.refusal = ""
        elif key in ("enter", "escape", "ctrl+c"):
            self.prompt = None
            prompt.done(prompt.text if key == "enter" else None)
        else:
            prompt.take(event)
        self._show_footer()

    def compose(self) -> ComposeResult:
        yield from (self._header, self._notices, *self.body(), self._activity, self._footer)

    def on_mount(self) -> None:
        self._laid = True
        self.redraw()

    def on_unmount(self) -> None:
        self._laid = False

    def on_screen_resume(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        if not self._laid:
            return
        cockpit, snapshot = self.cockpit, self.cockpit.snapshot
        self._header.show(self._heading(snapshot))
        notices: list[tuple[str, str, Tone]] = [("!", wording.unkept(snapshot), "bad")]
        notices += [("!", problem, "bad") for problem in snapshot.problems]
        notices += [("i", cockpit.hint or "", "warn")]
        if self.NAME == "fleet":
            notices += [("i", notice, "quiet") for notice in snapshot.notices]
        self._notices.show(*self._signed(notices)[:_NOTICE_LINES])
        self._activity.show(*self._signed(cockpit.activities.lines())[-_ACTIVITY_LINES:])
        self._show_footer()
        self.show(snapshot)

    def _heading(self, snapshot: Snapshot) -> Row:
        cockpit, width = self.cockpit, self.app.size.width
        left: list[Cell] = [("tpudeck", "accent"), "  "]
        left += [("EMULATED  ", "warn")] * cockpit.emulated
        left += [("READ-ONLY  ", "warn")] * cockpit.read_only
        right: Row = [(spend_wording.spend(snapshot.cost) if snapshot.slices else "", "strong")]
        projects = ", ".join(cockpit.settings.require_projects())
        place = " / ".join(filter(None, [projects, cockpit.zone]))
        room = max(width - length(left) - length(right) - 4, 1)
        return spread([*left, fit(place, room)], right, width)

    def _signed(self, messages: Sequence[tuple[str, str, Tone]]) -> list[Row]:
        width = max(self.app.size.width - 4, 20)
        return [
            [(f"{' ' if number else sign} {line}", tone)]
            for sign, text, tone in messages
            for number, line in enumerate(
                textwrap.wrap(one_line(text), width, break_on_hyphens=False)
            )
        ]

    def _show_footer(self) -> None:
        if self.prompt:
            self._footer.withdraw()
            return self._footer.show(self.prompt.row(self.app.size.width))
        nested = self.NAME != "fleet"
        actions = self.cockpit.actions_on(self)
        offered = [replace(a, footer=10) if a.id == "back" and nested else a for a in actions]
        return self._footer.offer(offered, self.app.size.width)


class SlicePage(Page):
    """A page about one slice. It follows it through recreations, and never to a namesake."""

    def __init__(self, view: SliceView) -> None:
        super().__init__()
        self.view, self.gone = view, False

    def selected(self) -> SliceView | None:
        return None if self.gone else self.view

    def show(self, snapshot: Snapshot) -> None:
        ref, run = self.view.slice.ref, self.view.run
        moved = (view for view in snapshot.slices if run and view.run and view.run.id == run.id)
        named = (v for v in snapshot.slices if v.slice.ref == ref and self._is_ours(v.slice))
        found = next(moved, None) or next(named, None)
        self.view, self.gone = found or self.view, found is None

    def _is_ours(self, slice: Slice) -> bool:
        ours = self.view.slice
        return slice.incarnation == ours.incarnation or bool(
            ours.lineage and ours.lineage == slice.lineage
        )
