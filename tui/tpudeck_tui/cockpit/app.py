"""The cockpit: feeds snapshots to the page on top, and turns keys into actions."""

import asyncio
import functools
import gc
import importlib
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from rich.text import Text
from textual import events
from textual.app import App
from textual.screen import Screen

from tpudeck import Settings, Snapshot, TpudeckError
from tpudeck.concurrency import LOADING, in_thread
from tpudeck_tui.cockpit.actions import ACTIONS, SCREENS, placed
from tpudeck_tui.cockpit.activities import Activities, Activity
from tpudeck_tui.cockpit.fleet.page import FleetPage
from tpudeck_tui.cockpit.widgets.declaring import Action
from tpudeck_tui.cockpit.widgets.page import Page
from tpudeck_tui.cockpit.widgets.theme import inks

if TYPE_CHECKING:
    from tpudeck import Fleet
    from tpudeck.model.progress import Say

T = TypeVar("T")
Operation = Callable[["Say"], Awaitable[str]]  # returns a sentence for its success

_SETTLED = 2.0


class Scope(NamedTuple):
    """What a Fleet is made from, so that the library can load after the first frame."""

    settings: Settings
    zone: str | None = None
    read_only: bool = False


class Cockpit(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    TITLE = "tpudeck"
    EXTRA_ACTIONS: ClassVar[tuple[Action, ...]] = ()

    def __init__(
        self, fleet: "Fleet | Scope", emulated: bool = False, hint: str | None = None
    ) -> None:
        colour = not os.environ.get("NO_COLOR")
        if colour:
            os.environ.pop("NO_COLOR", None)  # Textual would heed even an empty one
        super().__init__(ansi_color=not colour)
        self.settings, self.zone, self.read_only = fleet.settings, fleet.zone, fleet.read_only
        self._fleet = None if isinstance(fleet, Scope) else fleet
        self.emulated, self.hint = emulated, hint
        self.snapshot = Snapshot(listed=False)
        self.activities = Activities()
        self.animation_level = "none"
        self._actions = (*placed(self.EXTRA_ACTIONS), *ACTIONS)
        if fleet.settings.keys:
            from tpudeck_tui.cockpit.keymap import remapped

            self._actions = remapped(self._actions, fleet.settings.keys)
        self._opening: Awaitable[object] | None = None
        self._paint(fleet.settings.theme == "dark", colour)

    def fly(self) -> int:
        """Run until the person quits. Returns the exit status."""
        logging.disable()  # anything written to the terminal would tear the screen

        async def main() -> None:
            try:
                await self.run_async()
            finally:
                if self._fleet:
                    await self._fleet.__aexit__()

        asyncio.run(main())
        return self.return_code or 0

    @property
    def fleet(self) -> "Fleet":
        self._fleet = self._fleet or _library()(
            self.settings, zone=self.zone, read_only=self.read_only
        )
        return self._fleet

    def get_default_screen(self) -> FleetPage:
        return FleetPage(len(self.settings.require_projects()) > 1)

    def on_ready(self) -> None:
        self.run_worker(self._watch_fleet())

    async def _watch_fleet(self) -> None:
        await in_thread(_library)
        if not self.is_headless:
            self.set_timer(_SETTLED, gc.freeze)  # else each collection walks every import
        async with aclosing(self.fleet.watch()) as snapshots:
            async for self.snapshot in snapshots:
                self.page.redraw()

    @property
    def page(self) -> Page:
        """The one on top, under any dialog."""
        pages = [screen for screen in self.screen_stack if isinstance(screen, Page)]
        return pages[-1] if pages else Page()

    def open(self, screen: Screen[T], then: Callable[[T], object] | None = None) -> None:
        """`then` is given the dialog's result, unless it was cancelled or declined."""

        def closed(result: T | None) -> None:
            if then and result:
                then(result)

        self._opening = self.push_screen(screen, closed)

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded:
            return await super().on_event(event)
        if opening := self._opening:  # so that what is typed ahead goes where it was meant to
            self._opening = None
            await opening
        if not isinstance(page := self.screen, Page):
            return await super().on_event(event)
        if page.prompt:
            page.type(event)
        elif isinstance(event, events.Key):
            key = event.character if event.is_printable and event.key != "space" else event.key
            for action in self._actions:
                if key in action.keys.split() and page.NAME in action.pages.split():
                    self.do(action)
        return None

    def actions_on(self, page: Page) -> list[Action]:
        here = (action for action in self._actions if page.NAME in action.pages.split())
        return [action for action in here if not (action.changes and self.read_only)]

    def key_for(self, id: str) -> str:
        """As it is to be named in a message."""
        return next(action.key for action in self._actions if action.id == id) or f":{id}"

    def do(self, action: Action | str) -> None:
        if isinstance(action, str):
            action = next(known for known in self._actions if known.id == action)
        if action.changes and self.read_only:
            return self.tell(f"{action.label} is off, as the cockpit is read-only.")
        name, page = f"action_{action.id}", self.page
        method = getattr(page, name, None) or getattr(page.pane(), name, None)
        if not method and action.does:
            _library()  # as for a doer
            return action.does(self)
        method = method or next(filter(None, (getattr(d, name, None) for d in self._doers)), None)
        if method:
            method()
        return None

    @functools.cached_property
    def _doers(self) -> tuple[Any, ...]:
        _library()  # it waits for the thread that may be loading it
        from tpudeck_tui.cockpit import handlers

        return *handlers.for_cockpit(self), self

    def tell(self, text: str, failed: bool = False) -> None:
        self.activities.begin(Activity(text, failed, time.monotonic()))
        self.page.redraw()

    def perform(self, operation: Operation, unsafe_to_quit: bool = False, about: str = "") -> None:
        """In the background, with its progress and its result shown."""
        activity = self.activities.begin(Activity(unsafe_to_quit=unsafe_to_quit))

        def say(text: str) -> None:
            activity.text = text
            self.page.redraw()

        async def work() -> None:
            try:
                result = await operation(say)
            except TpudeckError as error:
                result, activity.failed = (
                    f"Failed{f' on {about}' if about not in str(error) else ''}: {error}",
                    True,
                )
            except Exception as error:  # the fleet is better watched than not
                result, activity.failed = f"Failed, through a bug in tpudeck: {error!r}", True
            activity.ended = time.monotonic()
            say(result)

        self.run_worker(work())

    def _fatal_error(self) -> None:
        """Textual's own would print local variables, with a run's key and webhooks among them."""
        self.panic(Text(f"{traceback.format_exc()}This is a bug in tpudeck. Runs carry on."))

    def action_theme(self) -> None:
        self._paint(not self.ink.dark, self.ink.colour)
        for widget in (widget for screen in self.screen_stack for widget in screen.query("*")):
            widget.refresh()

    def _paint(self, dark: bool, colour: bool) -> None:
        self.ink = inks(dark, colour)
        self.register_theme(theme := self.ink.theme())
        self.theme = theme.name


@functools.cache
def _library() -> type["Fleet"]:
    with LOADING:
        for module in ("tpudeck_tui.cockpit.handlers", *(f"{s.package}.page" for s in SCREENS)):
            importlib.import_module(module)  # so that no first key waits for it
        from tpudeck import Fleet
    return Fleet
