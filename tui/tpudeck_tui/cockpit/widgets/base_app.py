"""The part of the application that widgets, screens and handlers may use."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from textual.app import App
from textual.screen import Screen

from tpudeck import Settings, Snapshot, TpudeckError
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.actions import Action
from tpudeck_tui.cockpit.widgets.activities import Activities, Activity
from tpudeck_tui.cockpit.widgets.theme import Inks

if TYPE_CHECKING:
    from tpudeck import Fleet

T = TypeVar("T")
Operation = Callable[[Say], Awaitable[str | None]]  # it may return a sentence for its success


class BaseApp(App[None], inherit_bindings=False):
    """`Cockpit` sets these attributes, and supplies the three members that have no body here."""

    settings: Settings
    zone: str | None
    read_only: bool
    emulated: bool
    hint: str | None
    action_table: Sequence[Action]
    snapshot: Snapshot
    activities: Activities
    ink: Inks
    last_command = ""  # that was run on all workers
    _opening: Awaitable[object] | None = None

    @property
    def fleet(self) -> "Fleet":
        raise NotImplementedError

    def do(self, id: str) -> None:
        raise NotImplementedError

    def redraw(self) -> None:
        raise NotImplementedError

    def actions_on(self, page: str) -> list[Action]:
        here = (action for action in self.action_table if page in action.pages.split())
        return [action for action in here if not (action.changes and self.read_only)]

    def key_for(self, id: str) -> str:
        """Return an action's key, as a message should name it."""
        return next(action.key for action in self.action_table if action.id == id) or f":{id}"

    def open(self, screen: Screen[T], then: Callable[[T], object] | None = None) -> None:
        """Show a screen or a dialog. `then` gets its result, unless it is cancelled or declined."""

        def closed(result: T | None) -> None:
            if then and result:
                then(result)

        self._opening = self.push_screen(screen, closed)

    def tell(self, text: str) -> None:
        self.activities.begin(Activity(text, ended=time.monotonic()))
        self.redraw()

    def perform(self, operation: Operation, unsafe_to_quit: bool = False, about: str = "") -> None:
        """Carry it out in the background, showing its progress and its result."""
        activity = self.activities.begin(Activity(unsafe_to_quit=unsafe_to_quit))

        def say(text: str) -> None:
            activity.text = text
            self.redraw()

        async def work() -> None:
            try:
                result = await operation(say) or ""
            except TpudeckError as error:
                where = "" if about in str(error) else f" on {about}"
                result, activity.failed = f"Failed{where}: {error}", True
            except Exception as error:  # the fleet is better watched than not
                result, activity.failed = f"Failed, through a bug in tpudeck: {error!r}", True
            activity.ended = time.monotonic()
            say(result)

        self.run_worker(work())
