"""What a screen's folder declares, in its `__init__.py`. It is read before the first frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit

# Where an action is offered: on screens by name, or on each that joins one of these groups.
HERE = "@here"  # the screen that declares it
EVERYWHERE = "@everywhere"
BROWSING = "@browsing"  # it leads to the other screens, and has every action on a slice
STEERING = "@steering"  # it can restart, kill, recreate and delete what it shows
WIDE = "@wide"  # its pane moves sideways


@dataclass(frozen=True)
class Action:
    """Carried out by the page's or its pane's method `action_<id>`, else by `does`, else by such a
    method of a doer or of the app.
    """

    id: str
    keys: str  # separated by spaces; the first is the one shown
    pages: str  # likewise
    label: str
    help: str
    footer: int = 0  # where the footer is short of room, the highest stay; 0 is never in it
    changes: bool = False  # the cloud or a host, and so is off in read-only mode
    does: Callable[["Cockpit"], None] | None = None

    @property
    def key(self) -> str:
        first = next(iter(self.keys.split()), "")
        return {"escape": "esc"}.get(first, first).replace("ctrl+", "^")


@dataclass(frozen=True)
class Screen:
    """The package has a `page.py`, which loads after the first frame unless it is that frame."""

    package: str
    groups: tuple[str, ...] = ()
    entrance: Action | None = None  # it leads here from other screens
    actions: tuple[Action, ...] = ()

    @property
    def name(self) -> str:
        return self.package.rpartition(".")[2]
