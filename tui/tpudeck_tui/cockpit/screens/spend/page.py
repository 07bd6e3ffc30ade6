"""What the fleet costs: now, over time, by whom, and to what end."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from textual.widget import Widget

from tpudeck import Snapshot, TpudeckError
from tpudeck.api import export
from tpudeck.model import accelerators
from tpudeck.model.progress import Say
from tpudeck.model.spend import Grouping, Line, Period, RunCost, Statement
from tpudeck_tui.cockpit.dialogs.form import Field, Form
from tpudeck_tui.cockpit.screens.spend import panels
from tpudeck_tui.cockpit.screens.spend.bars import Bars
from tpudeck_tui.cockpit.widgets.footer import Prompt
from tpudeck_tui.cockpit.widgets.lines import Lines, Row
from tpudeck_tui.cockpit.widgets.page import Page
from tpudeck_tui.cockpit.widgets.table import Column, Table
from tpudeck_tui.messages import spend_wording

_COLUMNS = {
    "ZONE": Column("ZONE", 14, grows_to=20, optional=2),
    "TYPE": Column("TYPE", 13, optional=1),
    "PRICING": Column("PRICING", 10, optional=4),
    "OWNER": Column("OWNER", 10, grows_to=18, optional=5),
    "SLICE": Column("SLICE", 14, grows_to=28, optional=2),
    "STATE": Column("STATE", 10, optional=1),
    "SLICES>": Column("SLICES", 6, right=True),
    "HOURS>": Column("HOURS", 10, right=True, optional=3),
    "$/H>": Column("$/H", 10, right=True),
    **{f"{t}>": Column(t, 14, right=True) for t in ("SPENT", "LIST", "PAYABLE")},
}
_ZONES = sorted({zone for generation in accelerators.GENERATIONS for zone in generation.zones})
_GRANT_FIELDS = (
    Field("types", "Types", hint="v4, v5e, v6e-64"),
    Field("zones", "Zones", hint="us-central2-b, europe-west4-a", suggestions=_ZONES),
    Field("pricing", "Pricing", hint="spot or on-demand; empty for both"),
    Field("ends", "Last day", hint="year-month-day; empty if it has none"),
)
_EVERY = 3.0
_SHARE = 10  # it rests this many times as long as a reading takes
_RUN_ROWS = 3
_TALL = 32
_MARGIN_ROWS = 5  # that a tall page leaves blank
_LEAST_BARS, _MOST_BARS = 4, 16


class SpendPage(Page):
    NAME = "spend"
    DEFAULT_CSS = """
    SpendPage { overflow: hidden; }
    SpendPage Table { min-height: 3; }
    SpendPage.tall #figures, SpendPage.tall Bars, SpendPage.tall #run { margin: 1 0; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.by: Grouping = "slice"
        self.period: Period = "month"
        self.statement: Statement | None = None
        self.run: RunCost | None = None
        self.table: Table[Line] = Table((), _identity, self._cells, self._moved)
        self._figures, self._choices = Lines("figures"), Lines("choices", height=1)
        self._question, self._run, self._notes = Lines("question"), Lines("run"), Lines("notes")
        self._bars = Bars()
        self._failure, self._asking = "", False

    def body(self) -> Iterable[Widget]:
        above = self._question, self._figures, self._bars, self._choices
        return *above, self.table, self._run, self._notes

    def pane(self) -> Widget:
        return self.table

    def on_mount(self) -> None:
        self._read_again()

    def show(self, snapshot: Snapshot) -> None:
        statement, (width, height) = self.statement, self.app.size
        current = statement and (statement.by, statement.period) == (self.by, self.period)
        self.set_class(tall := height >= _TALL, "tall")
        key = self.cockpit.key_for("grant")
        question = f"Do you have a grant, such as TPU Research Cloud? Press {key} to declare it."
        asked: list[Row] = [[(question, "warn")]] if self._asking else []
        self._question.show(*asked)
        shown = statement if current else None
        self._choices.show(panels.choices(self.by, self.period, shown, width))
        rows = panels.goodput(self.run, width) if self.run else []
        if rows or self._run.rows:  # its room is then kept, or the table would jump with the cursor
            self._run.show(*rows, *[()] * (_RUN_ROWS - len(rows)))
        notes: list[Row] = [[(self._failure, "bad")]] if self._failure else []
        if statement:
            self._figures.show(*panels.figures(statement, width))
            notes += panels.notes(statement, width, max(height // 8 - 1, 0))
        self._notes.show(*notes)
        texts = self._question, self._figures, self._choices, self._run, self._notes
        free = height - 2 - self.frame_rows - sum(len(each.rows) for each in texts)
        if tall:
            free -= _MARGIN_ROWS
        self._bars.display = free >= 2 * _LEAST_BARS
        self._bars.styles.height = min(max(free * 2 // 5, _LEAST_BARS), _MOST_BARS)

    def action_group(self) -> None:
        self.by = panels.GROUPINGS[(panels.GROUPINGS.index(self.by) + 1) % len(panels.GROUPINGS)]
        self._read_again()

    def action_period(self) -> None:
        self.period = panels.PERIODS[(panels.PERIODS.index(self.period) + 1) % len(panels.PERIODS)]
        self._read_again()

    def action_export(self) -> None:
        def save(path: str | None) -> None:
            async def write(_: Say) -> str:
                statement = await self.fleet.spend.statement(self.period, self.by)
                return f"Exported to {export.save(statement, Path(path or ''))}."

            if path:
                self.cockpit.perform(write)

        self.ask(Prompt("Export to (.csv or .json)", save, f"spend-{self.period}-by-{self.by}.csv"))

    def action_grant(self) -> None:
        spend, self._asking = self.fleet.spend, False

        def parse(fields: dict[str, str]) -> dict[str, str]:
            spend.describe_grant(fields)
            return fields

        async def preview(fields: dict[str, str]) -> str:
            return f"Nothing will be payable for {spend.describe_grant(fields)}."

        async def declare(fields: dict[str, str], _: Say) -> str:
            spend.declare_grant(fields)
            self._read_again()
            return f"The grant is now in {spend.terms_path}."

        title = "What does your grant cover? Add each of its lines in turn."
        form = Form(title, _GRANT_FIELDS, parse, preview)
        self.cockpit.open(form, lambda fields: self.cockpit.perform(partial(declare, fields)))

    def _read_again(self) -> None:
        self.run_worker(self._keep_reading, group="statement", exclusive=True)  # type: ignore[arg-type]
        self.redraw()

    def _moved(self) -> None:
        self.run_worker(self._keep_reading_run, group="run", exclusive=True)  # type: ignore[arg-type]

    async def _keep_reading(self) -> None:
        spend, followed = self.fleet.spend, None
        while True:
            began = time.monotonic()
            try:
                self._take(await spend.statement(self.period, self.by))
                self._asking |= await spend.should_ask_about_grant()
                self._failure = ""
            except TpudeckError as error:
                self._failure = str(error)
            line = self.table.selected
            if (chosen := _identity(line) if line else ()) != followed:
                followed = chosen
                self._moved()
            self.redraw()
            listed = self.cockpit.snapshot.listed
            await asyncio.sleep(max(_EVERY if listed else 0.3, _SHARE * (time.monotonic() - began)))

    def _take(self, statement: Statement) -> None:
        self.statement = statement
        name, *others = spend_wording.heading(statement.by, statement.cost.discounted)
        self.table.columns = (Column(name, 14, grows_to=32), *(_COLUMNS[each] for each in others))
        when = spend_wording.PERIODS[statement.period]
        self.table.show(statement.lines, f"Nothing was spent {when}, as far as is known.")
        self._bars.show(statement)

    async def _keep_reading_run(self) -> None:
        spend, line = self.fleet.spend, self.table.selected
        while True:
            began, run = time.monotonic(), None
            with contextlib.suppress(TpudeckError):
                if line and (id := await spend.run_of(line)):
                    if self.run and self.run.run != id:
                        self.run = None
                        self.redraw()
                    run = await spend.run_cost(id)
            self.run = run
            self.redraw()
            await asyncio.sleep(max(_EVERY, _SHARE * (time.monotonic() - began)))

    def _cells(self, line: Line) -> Row:
        assert self.statement
        cells = spend_wording.row(line, self.statement.by, self.statement.cost.discounted)
        return [(cell, "quiet" if line.usd_per_hour == 0 else "plain") for cell in cells]


def _identity(line: Line) -> tuple[str | None, ...]:
    return line.name, *map(line.about.get, ("project", "zone", "run", "slice", "owner"))
