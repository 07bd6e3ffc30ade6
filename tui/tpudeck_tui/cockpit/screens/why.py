"""The cause of a run's latest failure, above the slice's timeline."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from textual.widget import Widget

from tpudeck import HistoryEntry, SliceView, Snapshot, TpudeckError
from tpudeck.model import wording
from tpudeck_tui.cockpit.screens.slice.facts import event_time, event_tone
from tpudeck_tui.cockpit.widgets.lines import Lines, Row, wrapped
from tpudeck_tui.cockpit.widgets.page import SlicePage
from tpudeck_tui.cockpit.widgets.table import Column, Table
from tpudeck_tui.cockpit.widgets.theme import Tone

_REFRESH = 2.0
_EVIDENCE_LINES = 6
_COLUMNS = (
    Column("TIME", 15),
    Column("ATTEMPT", 7, right=True, optional=2),
    Column("STEP", 7, right=True, optional=1),
    Column("EVENT", 11),
    Column("DETAIL", 40, grows_to=300),
)


def _cells(entry: HistoryEntry) -> Row:
    return [
        (event_time(entry), "quiet"),
        wording.whole(entry.attempt or None),
        wording.whole(entry.step),
        (entry.kind, event_tone(entry)),
        entry.text,
    ]


def _newest_first(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Reverse it, keeping only the last of saves in a row, which would hide the failures."""
    return [
        entry
        for entry, following in zip_longest(history, history[1:])
        if not (following and entry.kind == following.kind == "saved")
    ][::-1]


class WhyPage(SlicePage):
    NAME = "why"

    def __init__(self, view: SliceView) -> None:
        super().__init__(view)
        self.table: Table[HistoryEntry] = Table(_COLUMNS, lambda e: e, _cells, self._show_entry)
        self._cause, self._entry = Lines("cause"), Lines("entry", "panel", height=2)
        self.table.show((), "Reading its timeline…")

    def body(self) -> Iterable[Widget]:
        return self._cause, self.table, self._entry

    def pane(self) -> Widget:
        return self.table

    def on_mount(self) -> None:
        self.run_worker(self._read_timeline())

    def show(self, snapshot: Snapshot) -> None:
        super().show(snapshot)
        run = self.view.run
        state = wording.run_line(run) if run else "no run from tpudeck"
        rows: list[Row] = [[(self.view.name, "strong"), f": {state}"]]
        if why := run.why if run else None:
            rows += self._wrapped(wording.why_line(why), "warn")
            rows += [[(f"│ {line}", "quiet")] for line in why.evidence[:_EVIDENCE_LINES]]
            rows += self._wrapped(why.advice)
        elif run:
            rows.append(["Nothing has failed."])
        self._cause.show(*rows, ())

    def _wrapped(self, text: str, tone: Tone = "plain") -> list[Row]:
        return wrapped(text, tone, self.app.size.width, max_lines=3)

    def _show_entry(self) -> None:
        entry = self.table.selected
        self._entry.show(*self._wrapped(f"{entry.text} ({entry.by})" if entry else ""))

    async def _read_timeline(self) -> None:
        while True:
            try:
                entries = await self.fleet.history(self.view)
                self.table.show(_newest_first(entries), "tpudeck has done nothing to this slice.")
                self._show_entry()
            except TpudeckError as error:
                self._entry.show(*self._wrapped(str(error), "bad"))
            await asyncio.sleep(_REFRESH)
