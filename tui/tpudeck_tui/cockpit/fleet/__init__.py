"""The fleet screen."""

from tpudeck_tui.cockpit.widgets.declaring import BROWSING, HERE, STEERING, Action, Screen

SCREEN = Screen(
    __name__,
    groups=(BROWSING, STEERING),
    actions=(
        Action("filter", "/", HERE, "Filter", "Filter, as in: v6e owner:ada !spot", 7),
        Action("sort", "o", HERE, "Sort", "Sort by the next column", 2),
        Action("reverse", "O", HERE, "Reverse", "Reverse the order"),
        Action("mark", "space", HERE, "Mark", "Mark the slice, to act on several together", 4),
        Action("mark_all", "ctrl+a", HERE, "Mark all", "Mark every slice that is shown"),
    ),
)
