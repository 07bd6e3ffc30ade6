"""The log screen."""

from typing import TYPE_CHECKING

from tpudeck_tui.cockpit.widgets.declaring import BROWSING, HERE, STEERING, WIDE, Action, Screen

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit


def _enter(cockpit: "Cockpit") -> None:
    from tpudeck_tui.cockpit.handlers.entering import Entering
    from tpudeck_tui.cockpit.logs.page import LogsPage

    if (view := cockpit.page.selected()) and view.run:
        cockpit.open(LogsPage(view))
    elif view and cockpit.read_only:
        cockpit.tell(f"{view.name} has no logs until it is attached, which read-only mode forbids.")
    else:
        Entering(cockpit).action_attach(then_logs=True)


SCREEN = Screen(
    __name__,
    groups=(STEERING, WIDE),
    entrance=Action(
        "logs",
        "l",
        f"{BROWSING} why",
        "Logs",
        "Follow the logs, or attach to get them",
        8,
        does=_enter,
    ),
    actions=(
        Action("search", "/", HERE, "Search", "Search the whole run", 8),
        Action("next_match", "n", HERE, "Next", "Go to the next match", 2),
        Action("previous_match", "N", HERE, "Previous", "Go to the previous match"),
        Action("narrow", "f", HERE, "Filter", "Filter by worker, level and attempt", 7),
        Action("first_error", "e", HERE, "Error", "Jump to the first error", 6),
        Action("pause", "space", HERE, "Pause", "Pause, or follow again", 5),
        Action("fold", "z", HERE, "Fold", "Fold, or unfold, lines that workers share", 4),
        Action("wrap", "w", HERE, "Wrap", "Wrap long lines, or stop", 3),
        Action("copy", "c", HERE, "Copy", "Copy to the clipboard", 2),
        Action("save", "ctrl+s", HERE, "Save", "Save to a file", 2),
    ),
)
