"""What carries out the actions that are the same on every page."""

from typing import TYPE_CHECKING

from tpudeck_tui.cockpit.handlers.changing import Changing
from tpudeck_tui.cockpit.handlers.entering import Entering
from tpudeck_tui.cockpit.handlers.going import Going
from tpudeck_tui.cockpit.handlers.making import Making
from tpudeck_tui.cockpit.handlers.preparing import Preparing

if TYPE_CHECKING:
    from tpudeck_tui.cockpit.app import Cockpit


def for_cockpit(cockpit: "Cockpit") -> tuple[object, ...]:
    return tuple(kind(cockpit) for kind in (Going, Changing, Making, Entering, Preparing))
