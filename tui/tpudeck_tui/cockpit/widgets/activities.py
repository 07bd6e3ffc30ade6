"""What the cockpit is doing, and how the latest things that it did turned out."""

import time
from dataclasses import dataclass

from tpudeck_tui.cockpit.widgets.theme import Tone

_SHOWN = 3
_RESULT_SECONDS = 20.0


@dataclass(eq=False)
class Activity:
    text: str = ""
    failed: bool = False
    ended: float | None = None
    unsafe_to_quit: bool = False


class Activities:
    """The list of them. A result fades after a while. A failure stays until it is dismissed."""

    def __init__(self) -> None:
        self._all: list[Activity] = []

    @property
    def unfinished(self) -> list[Activity]:
        return [a for a in self._all if a.ended is None and a.unsafe_to_quit]

    def begin(self, activity: Activity) -> Activity:
        self._all = [a for a in self._all if a.ended is None or a.failed]
        self._all.append(activity)
        return activity

    def dismiss(self) -> bool:
        """Drop all that have ended. Return whether a failure was among them."""
        failed = any(activity.failed for activity in self._all)
        self._all = [activity for activity in self._all if activity.ended is None]
        return failed

    def lines(self) -> list[tuple[str, str, Tone]]:
        fresh = time.monotonic() - _RESULT_SECONDS
        shown = [a for a in self._all if a.text and (a.failed or (a.ended or fresh) >= fresh)]
        shown.sort(key=lambda activity: (activity.failed, activity.ended is None))
        hidden = shown[:-_SHOWN]
        lines = [_line(activity) for activity in shown[-_SHOWN:]]
        if hidden:
            failed, going = sum(a.failed for a in hidden), sum(a.ended is None for a in hidden)
            counts = {"failed": failed, "under way": going, "done": len(hidden) - failed - going}
            more = ", ".join(f"{number} more {what}" for what, number in counts.items() if number)
            lines.append((" ", more, "quiet"))
        return lines


def _line(activity: Activity) -> tuple[str, str, Tone]:
    if activity.failed:
        return "✕", activity.text, "bad"
    if activity.ended is None:
        return "…", activity.text, "accent"
    return "·", activity.text, "plain"
