"""The one table of actions. Keys, the footer, the help page and the palette all come from it.

Each screen's folder declares its own actions. Those that screens share are here.
"""

from collections.abc import Iterable
from dataclasses import replace

from tpudeck_tui.cockpit import fleet, logs, slice, spend, text, why
from tpudeck_tui.cockpit.widgets.declaring import BROWSING, EVERYWHERE, HERE, STEERING, WIDE, Action

SCREENS = tuple(folder.SCREEN for folder in (fleet, slice, logs, why, spend, text))


def _change(id: str, keys: str, pages: str, label: str, help: str, footer: int = 0) -> Action:
    return Action(id, keys, pages, label, help, footer, changes=True)


def placed(actions: Iterable[Action], here: str = "") -> tuple[Action, ...]:
    """With each group replaced by the names of its screens."""

    def names(places: list[str]) -> str:
        return " ".join(
            screen.name
            for screen in SCREENS
            if {screen.name, EVERYWHERE, *screen.groups}.intersection(places)
        )

    return tuple(replace(a, pages=names(a.pages.replace(HERE, here).split())) for a in actions)


# fmt: off
MOVEMENT = (
    Action("up", "up k", EVERYWHERE, "Up", "Move up"),
    Action("down", "down j", EVERYWHERE, "Down", "Move down"),
    Action("left", "left", WIDE, "Left", "Move left"),
    Action("right", "right", WIDE, "Right", "Move right"),
    Action("page_up", "pageup ctrl+b", EVERYWHERE, "Page up", "Move up a page"),
    Action("page_down", "pagedown ctrl+f", EVERYWHERE, "Page down", "Move down a page"),
    Action("top", "g home", EVERYWHERE, "Top", "Go to the top"),
    Action("bottom", "G end", EVERYWHERE, "End", "Go to the end; logs then follow"),
)
ACTIONS = placed((
    Action("back", "escape", EVERYWHERE, "Back", "Clear marks or a filter, or go back"),
    *(screen.entrance for screen in SCREENS if screen.entrance),
    Action("describe", "d", BROWSING, "Describe", "Show the cloud's own record of it", 1),
    *(action for screen in SCREENS for action in placed(screen.actions, screen.name)),

    _change("new", "n", "fleet", "New", "Create a slice", 3),
    _change("launch", "N", BROWSING, "Run", "Start a run on the slice", 1),
    _change("shell", "s", BROWSING, "Shell", "Open a shell on a worker", 3),
    _change("execute", "x", BROWSING, "Exec", "Run one command on all workers", 2),
    _change("attach", "a", BROWSING, "Attach", "Watch a slice that tpudeck did not launch"),
    _change("restart", "r", STEERING, "Restart", "Restart the run on all workers", 3),
    _change("kill", "ctrl+k", STEERING, "Kill", "Stop the run, or detach. The slice stays"),
    _change("stop", "S", BROWSING, "Stop", "Stop the slice, keeping its disk"),
    _change("start", "U", BROWSING, "Start", "Start a stopped slice"),
    _change("recreate", "R", STEERING, "Recreate", "Delete the slice and create the same again", 1),
    _change("delete", "ctrl+d", STEERING, "Delete", "Delete the slice", 3),
    _change("clear", "C", "fleet", "Clear dead", "Delete the dead slices that still hold quota"),
    Action("preflight", "P", BROWSING, "Preflight", "Check the login, roles, quota and SSH"),
    _change("setup", "", BROWSING, "Setup", "Install Python and JAX on every worker"),
    _change("verify", "", BROWSING, "Verify", "Count the devices that JAX sees"),
    _change("notebook", "", BROWSING, "Notebook", "Open JupyterLab through a tunnel"),

    *MOVEMENT,
    Action("theme", "T", EVERYWHERE, "Theme", "Switch between dark and light"),
    Action("palette", ":", EVERYWHERE, "Commands", "Find an action or a slice by name", 9),
    Action("help", "?", EVERYWHERE, "Help", "List the keys", 10),
    Action("leave", "q ctrl+c", EVERYWHERE, "Quit", "Quit. Training and recovery carry on", 9),
))
# fmt: on
