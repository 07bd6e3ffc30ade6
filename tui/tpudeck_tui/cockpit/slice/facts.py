"""The lines of text on a slice's screen."""

import time
from collections.abc import Mapping, Sequence

from tpudeck import Chip, HistoryEntry, SliceView, WorkerView
from tpudeck.model import wording
from tpudeck.model import workload_wording as workload_wording
from tpudeck_tui.cockpit.fleet import columns
from tpudeck_tui.cockpit.slice.grid import sign
from tpudeck_tui.cockpit.widgets.lines import Cell, Row, fit
from tpudeck_tui.cockpit.widgets.theme import Tone

_GIB = 1 << 30
_CHIP_WIDTH = 38
_BAR = 6


def of_slice(view: SliceView, history: Sequence[HistoryEntry]) -> list[Row]:
    run = view.run
    about = [f"costing {wording.price(view)}"] * view.billing
    about += [f"created {wording.age(view.slice.created)} ago"] * view.exists
    about += [f"ends {wording.ending(view.slice.ends)}"] if view.slice.ends else []
    about += [f"owner {view.owner}"] * bool(view.owner)
    about += [f"idle for {wording.age(view.idle_since)}"] * bool(view.idle_since)
    rows: list[Row] = [
        [(view.name, "strong"), (f": {wording.identity(view)}", "quiet")],
        [columns.state(view), "".join(f", {part}" for part in about)],
    ]
    if run:
        recovery = (
            f"recovered {wording.count(run.recoveries, 'time')}" if run.recover else "recovery off"
        )
        rows.append(_labelled("Run", wording.run_line(run, saved=False)))
        if workload := view.slice.workload:
            rows.append(_labelled("Saved", _checkpoint(view, history)))
            rows.append(_labelled("Pods", workload_wording.summary(workload)))
        else:
            rows.append(_labelled("Saved", f"{_checkpoint(view, history)}; {recovery}"))
        rows += [_labelled("Guard", f"deleted {guards}")] if (guards := wording.guards(run)) else []
        rows += [_labelled("Why", wording.why_line(run.why))] if run.why else []
    return rows


def _labelled(label: str, text: str) -> Row:
    return [(f"{label:<7}", "quiet"), text]


def _checkpoint(view: SliceView, history: Sequence[HistoryEntry]) -> str:
    assert view.run
    if (saved := view.run.saved) is None:
        return "no complete checkpoint in its log"
    times = [e.time for e in history if (e.kind, e.step, e.run) == ("saved", saved, view.run.id)]
    behind = max((view.run.step or 0) - saved, 0)
    when = f", {wording.age(times[-1])} ago" if times else ""
    return f"step {saved:,}{when}" + f", {wording.count(behind, 'step')} back" * bool(behind)


def roll(view: SliceView, odd: Mapping[int, tuple[str, str]]) -> Row:
    row: list[Cell] = [(wording.count(len(view.workers), "worker"), "strong")]
    for worker, (kind, text) in list(odd.items())[:12]:
        glyph, tone = sign(view.workers[worker], kind)
        row.append((f"  {glyph} w{worker} {text}", tone))
    if not odd and view.workers and all(worker.reachable for worker in view.workers):
        row.append((", all running" if view.slice.workload else ", all answering", "quiet"))
    return row


def chip_rows(view: SliceView, width: int) -> int:
    most = max((len(worker.chips) for worker in view.workers), default=0)
    return -(-most // _chips_across(width))


def of_worker(worker: WorkerView, width: int) -> list[Row]:
    head: list[Cell] = [(f"w{worker.worker}", "strong"), (f" {worker.address or ''}", "quiet")]
    if worker.pod:
        head += [("  step ", "quiet"), wording.whole(worker.step)]
        place = f"Pod {worker.pod}" + f" on {worker.node}" * bool(worker.node)
        return [head, [(f"{worker.error}. " * bool(worker.error), "bad"), (place, "quiet")]]
    if not worker.reachable:
        return [head, [(worker.error or "", "bad")]]
    loads = {
        "CPU": worker.cpu_percent,
        "memory": worker.memory_percent,
        "disk": worker.disk_percent,
    }
    for name, percent in loads.items():
        head += [(f"  {name} ", "quiet"), wording.percent(percent)]
    head += [("  step ", "quiet"), wording.whole(worker.step)]
    rows: list[Row] = [head, [("Chips held by ", "quiet"), wording.holders(worker)]]
    across = _chips_across(width)
    for at in range(0, len(worker.chips), across):
        rows.append([cell for chip in worker.chips[at : at + across] for cell in _chip(chip)])
    return rows


def _chips_across(width: int) -> int:
    return 4 if width - 2 >= 4 * _CHIP_WIDTH else 2


def _chip(chip: Chip) -> Row:
    filled = round(min(max(chip.duty_percent or 0, 0), 100) / 100 * _BAR)
    known = chip.hbm_used is not None and chip.hbm_total
    memory = (
        f"{(chip.hbm_used or 0) / _GIB:.1f}/{(chip.hbm_total or 0) / _GIB:.0f} GiB"
        if known
        else "?"
    )
    return [
        (f"chip {chip.chip} ", "quiet"),
        ("━" * filled, "good"),
        ("┄" * (_BAR - filled), "quiet"),
        f"{wording.percent(chip.duty_percent):>5}",
        (" HBM ", "quiet"),
        fit(memory, _CHIP_WIDTH - _BAR - 17),
    ]


def timeline(history: Sequence[HistoryEntry], rows: int) -> list[Row]:
    """Saves would crowd out all else, so only the latest is kept."""
    saves = [entry for entry in history if entry.kind == "saved"]
    kept = [entry for entry in history if entry.kind != "saved" or entry is saves[-1]]
    lines: list[Row] = [
        [
            (time.strftime("%b %d %H:%M:%S  ", time.localtime(e.time)), "quiet"),
            (e.text, event_tone(e)),
        ]
        for e in kept[::-1][: rows - 1]
    ]
    return [[("Timeline", "strong")], *lines] if lines else []


def event_tone(entry: HistoryEntry) -> Tone:
    if entry.kind in ("failed", "preempted", "nan"):
        return "bad"
    if entry.kind in (
        "stalled",
        "interrupted",
        "waiting",
        "steps_lost",
        "unsent",
        "budget",
        "idle",
    ):
        return "warn"
    return "good" if entry.kind in ("saved", "finished") else "plain"
