"""The spend screen."""

from typing import TYPE_CHECKING

from tpudeck_tui.cockpit.widgets.declaring import BROWSING, HERE, Action, Screen

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit


def _enter(cockpit: "Cockpit") -> None:
    from tpudeck_tui.cockpit.spend.page import SpendPage

    cockpit.open(SpendPage())


SCREEN = Screen(
    __name__,
    entrance=Action("spend", "$", BROWSING, "Spend", "Show what the fleet costs", 5, does=_enter),
    actions=(
        Action("group", "b tab", HERE, "By", "Total by slice, run, owner or project", 8),
        Action("period", "t", HERE, "Period", "Show another stretch of time", 7),
        Action("export", "ctrl+s", HERE, "Export", "Export to CSV or JSON", 6),
        Action("grant", "a", HERE, "Grant", "Declare a grant, such as TPU Research Cloud", 5),
    ),
)
