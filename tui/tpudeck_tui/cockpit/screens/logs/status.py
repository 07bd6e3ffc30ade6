"""What the log screen says above and below the lines, and in place of them."""

from collections.abc import Callable

from tpudeck import SliceView
from tpudeck.api.logs import Feed, Scrollback
from tpudeck.model import wording
from tpudeck_tui.cockpit.widgets.lines import Cell, Row
from tpudeck_tui.messages import log_wording

KeyFor = Callable[[str], str]


def subject(view: SliceView, log: Scrollback, search: str) -> Row:
    row: list[Cell] = [(view.name, "strong"), " logs"]
    narrowed_by = log_wording.filter_text(log.only), search and f"/{search}"
    return row + [(f"  {words}", "accent") for words in narrowed_by if words]


def mode(view: SliceView, log: Scrollback, wrap: bool, key_for: KeyFor) -> Row:
    flags = ("" if log.folding else "unfolded  ") + ("wrapped  " if wrap else "")
    if not log.following:
        day = f" on {log_wording.day(log.here)}" if log.here and log.here.time else ""
        return [(flags, "quiet"), (f"paused{day}, {key_for('bottom')} follows", "warn")]
    ended = view.run is None or view.run.ended
    return [(flags, "quiet"), ("ended", "quiet") if ended else ("following", "good")]


def details(view: SliceView, gone: bool, log: Scrollback, feed: Feed) -> list[Row]:
    run = view.run
    if gone or run is None:
        lost = "no longer exists" if gone else "no longer has a run"
        return [[(f"This slice {lost}. These are the lines that were copied from it.", "quiet")]]
    rows: list[Row] = [[(line, "quiet")] for line in wording.run_lines(run)]
    silent = [worker for worker in view.workers if worker.error and run.state != "recovering"]
    if silent and not view.slice.workload:  # a pod that has failed is not tried again
        whose = wording.worker_ranges([worker.worker for worker in silent])
        rows.append([(f"! No new lines from worker {whose}; retrying. {silent[0].error}", "bad")])
    if feed.trouble:
        rows.append([(f"! Lines may be missing. {feed.trouble}", "bad")])
    if feed.to_come:
        rows.append([(f"… Copying {feed.to_come:,} earlier lines from the workers.", "accent")])
    if log.skipping:
        rows.append([("» Skipped ahead to keep up. Nothing is lost: scroll up for it.", "warn")])
    return rows


def emptiness(view: SliceView, log: Scrollback, feed: Feed, key_for: KeyFor) -> str:
    if log.loading or feed.asking:
        return "Reading the log…" if log.loading else "Asking the workers for their lines…"
    if words := log_wording.filter_text(log.only):
        return (
            f"No line matches {words}. Press {key_for('narrow')} to change the filter,"
            f" or {key_for('back')} to clear it."
        )
    if view.run is None or view.run.ended:
        return f"The run left no lines here. Press {key_for('restart')} to start it again."
    if view.slice.state != "ready":
        return f"The slice is {view.slice.state}. Lines will appear here once the run starts."
    return "Nothing has been printed yet. Lines will appear here as they come."
