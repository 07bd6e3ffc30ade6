"""The spend screen's text: its headline figures, its choices, and a run's goodput."""

from itertools import accumulate

from tpudeck.model.spend import Grouping, Period, RunCost, Statement
from tpudeck.model.wording import rough_money
from tpudeck_tui.cockpit.widgets.lines import Cell, Row, fit, length, spread, wrapped
from tpudeck_tui.cockpit.widgets.theme import Tone
from tpudeck_tui.messages import spend_wording

GROUPINGS: tuple[Grouping, ...] = ("slice", "run", "owner", "project")
PERIODS: tuple[Period, ...] = ("month", "last-month", "all", "today")
# Each has a texture too, for a terminal without colour.
_USES: dict[str, tuple[str, Tone]] = {
    "training": ("█", "good"),
    "setup": ("▓", "accent"),
    "redone": ("▒", "bad"),
    "idle": ("░", "warn"),
}
_WIDEST_FIGURE = 28


def figures(statement: Statement, width: int) -> list[Row]:
    cost, room = statement.cost, min((width - 2) // 4, _WIDEST_FIGURE)
    names: list[Cell] = []
    values: list[Cell] = []
    payable: list[Cell] = []
    for name, value, due in spend_wording.figures(statement):
        budgeted = name == "Today" and cost.daily_budget is not None
        limit = f", of {rough_money(cost.daily_budget)}" if budgeted else ""
        tone: Tone = "bad" if budgeted and cost.over_budget else "strong"
        names.append((fit(name + limit, room), "quiet"))
        if cost.discounted:
            values.append(fit(f"{value} list", room))
            payable.append((fit(f"{due} payable", room), tone))
        else:
            values.append((fit(value, room), tone))
    return [names, values, payable] if payable else [names, values]


def choices(by: Grouping, period: Period, statement: Statement | None, width: int) -> Row:
    def tab(text: str, chosen: bool) -> Cell:
        return (f"[{text}]", "accent") if chosen else (f" {text} ", "quiet")

    left: list[Cell] = [("By ", "quiet"), *(tab(each, each == by) for each in GROUPINGS)]
    total = "adding up…" if statement is None else spend_wording.amount(statement.total)
    right: list[Cell] = [(f"  {total}", "strong")]
    tabs = [tab(words, each == period) for each, words in spend_wording.PERIODS.items()]
    if length([*left, *tabs, *right]) + 4 > width:
        tabs = [tab(spend_wording.PERIODS[period], True)]
    return spread(left, [*tabs, *right], width)


def goodput(run: RunCost, width: int) -> list[Row]:
    finish = spend_wording.to_finish(run)
    title: Row = [(spend_wording.goodput(run), "strong")]
    if not run.parts or not run.total.hours:
        return [title]
    shares = [float(part.usd or 0) if run.total.usd else part.hours for part in run.parts.values()]
    ends = [round((width - 2) * sofar / sum(shares)) for sofar in accumulate(shares)]
    bar: list[Cell] = []
    legend: list[Cell] = []
    for (use, part), start, end in zip(run.parts.items(), [0, *ends], ends, strict=False):
        texture, tone = _USES[use]
        name = spend_wording.USES[use] if width >= 110 else use
        bar.append((texture * (end - start), tone))
        legend += [(texture, tone), f" {name} {rough_money(part.usd)}   "]
    if length(title) + len(finish) + 4 > width:
        finish = finish.partition(" for ")[0]
    return [spread(title, [finish], width), bar, legend]


def notes(statement: Statement, width: int, most: int) -> list[Row]:
    """Say what the figures cover and leave out, and the other notes as there is room."""
    caveats = *spend_wording.caveats(statement), *statement.grants
    rows = wrapped(" ".join(statement.notes), "warn", width)
    rows += wrapped(" ".join(caveats), "quiet", width)
    covers = wrapped(spend_wording.covers(statement.cost), "quiet", width)
    return [*rows[:most], *covers, [(spend_wording.ESTIMATE, "quiet")]]
