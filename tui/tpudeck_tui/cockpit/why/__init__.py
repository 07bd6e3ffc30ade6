"""The screen of why a run failed."""

from typing import TYPE_CHECKING

from tpudeck_tui.cockpit.widgets.declaring import BROWSING, STEERING, Action, Screen

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit


def _enter(cockpit: "Cockpit") -> None:
    from tpudeck_tui.cockpit.why.page import WhyPage

    if view := cockpit.page.selected():
        cockpit.open(WhyPage(view))


SCREEN = Screen(
    __name__,
    groups=(STEERING,),
    entrance=Action(
        "why", "w", BROWSING, "Why", "Show the latest failure, and the timeline", 4, does=_enter
    ),
)
