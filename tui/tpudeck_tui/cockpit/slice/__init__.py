"""The screen of one slice."""

from typing import TYPE_CHECKING

from tpudeck_tui.cockpit.widgets.declaring import BROWSING, HERE, STEERING, WIDE, Action, Screen

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit


def _enter(cockpit: "Cockpit") -> None:
    from tpudeck_tui.cockpit.slice.page import OneSlicePage

    if view := cockpit.page.selected():
        cockpit.open(OneSlicePage(view))


SCREEN = Screen(
    __name__,
    groups=(BROWSING, STEERING, WIDE),
    entrance=Action(
        "open", "enter", BROWSING, "Open", "Open the slice; on a worker, its logs", 6, does=_enter
    ),
    actions=(
        Action("layout", "v", HERE, "View", "Switch between the grid and a table of workers", 7),
    ),
)
