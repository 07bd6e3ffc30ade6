"""Choose the slices that an action can apply to, ask once for all of them, and act on each."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tpudeck import Conflict, SliceView
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.dialogs.confirm import Confirm
from tpudeck_tui.messages import stakes

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit

Work = Callable[[SliceView, Say], Awaitable[str]]  # returns a sentence for its success

_AT_ONCE = 8


class Doer:
    def __init__(self, cockpit: "Cockpit") -> None:
        self.cockpit, self.fleet = cockpit, cockpit.fleet

    def chosen(
        self, check: Callable[[SliceView], object], among: Sequence[SliceView] | None = None
    ) -> list[SliceView]:
        """The marked slices, or else the selected one, less those for which `check` raises."""
        views, refusals = [], []
        for view in among or self.cockpit.page.targets():
            try:
                check(view)
                views.append(view)
            except Conflict as error:
                refusals.append(str(error))
        if refusals:
            more = f" {len(refusals)} of the marked slices are left out." * (len(refusals) > 1)
            self.cockpit.tell(refusals[0] + more)
        return views

    def confirm(
        self,
        views: Sequence[SliceView],
        verb: str,
        details: Callable[[SliceView], list[str]],
        work: Work,
        word: str | None = None,
    ) -> None:
        """With a `word`, one slice's name must be typed; for several, the word and their number."""
        if not views:
            return
        if len(views) == 1:
            view = views[0]
            lines = [stakes.ownership(view)] * view.someone_elses + details(view)
            dialog = Confirm(
                f"{verb} {view.name}?", wording.identity(view), lines, word and view.name
            )
        else:
            lines = [stakes.in_brief(view) for view in sorted(views, key=_harmless)]
            shared = set.intersection(*(set(details(view)) for view in views))
            about = " ".join(line for line in details(views[0]) if line in shared)
            dialog = Confirm(
                f"{verb} {len(views)} slices?", about, lines, word and f"{word} {len(views)}"
            )
        self.cockpit.open(dialog, lambda _: self.on_each(views, work))

    def on_each(self, views: Sequence[SliceView], work: Work) -> None:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(view: SliceView, say: Say) -> str:
            say(f"Checking {view.name}.")
            async with slots:
                return await work(view, say)

        self.cockpit.page.unmark()
        for view in views:
            self.cockpit.perform(partial(in_turn, view), unsafe_to_quit=True, about=view.name)


def _harmless(view: SliceView) -> tuple[bool, bool]:
    """In a list too long for the dialog, what would hurt the most is what shows."""
    return not stakes.is_in_use(view), not (view.billing and not view.idle_since)


def anything(_: SliceView) -> None:
    pass
