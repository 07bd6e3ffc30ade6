"""A run's logs: live, and back to its start."""

import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from textual.widget import Widget

from tpudeck import InvalidInput, SliceView, Snapshot, TpudeckError
from tpudeck.model.log_entries import Entry, LogFilter
from tpudeck_tui.cockpit.screens.logs import saving, status
from tpudeck_tui.cockpit.screens.logs.view import LogView
from tpudeck_tui.cockpit.widgets.lines import Lines, spread
from tpudeck_tui.cockpit.widgets.page import SlicePage
from tpudeck_tui.cockpit.widgets.prompt import Prompt
from tpudeck_tui.messages import log_wording


class LogsPage(SlicePage):
    NAME = "logs"

    def __init__(self, view: SliceView, worker: int | None = None) -> None:
        super().__init__(view)
        self._opened_with = LogFilter(None if worker is None else frozenset([worker]))
        self._title, self._details = Lines("title", height=1), Lines("details")
        self._pane = LogView(self._moved)
        self._reading: str | None = None  # the id of the run
        self._remark = self._failure = ""

    def body(self) -> Iterable[Widget]:
        return self._title, self._pane, self._details

    def pane(self) -> Widget:
        return self._pane

    def show(self, snapshot: Snapshot) -> None:
        run = self.view.run
        super().show(snapshot)
        if (run := self.view.run or run) and run.id != self._reading:
            self._reading, self._failure = run.id, ""
            workers = max(self.view.slice.hosts, len(self.view.workers))
            self._log, self._feed = self.fleet.log_desk.browse(run.id, workers, self._opened_with)
            self._pane.scrollback = self._log
            self.workers.cancel_group(self, "finding")
            self._start("reading", partial(self._log.serve, self._draw))
            self._start("feeding", self._feed.serve)
        self._draw()

    def go_back(self) -> None:
        if self._pane.search:
            self._pane.search = ""
            self._moved()
        elif self._log.only != self._opened_with:
            self._log.show(self._opened_with, self._log.folding)
            self._moved()
        else:
            super().go_back()

    def action_pause(self) -> None:
        (self._log.pause if self._log.following else self._log.follow)()
        self._moved()

    def action_fold(self) -> None:
        self._log.show(self._log.only, not self._log.folding)
        self._moved()

    def action_wrap(self) -> None:
        self._pane.wrap = not self._pane.wrap
        self._draw()

    def action_narrow(self) -> None:
        def narrow(text: str | None) -> None:
            try:
                if text is not None:
                    only = log_wording.parse_filter(text, self._log.hosts)
                    self._log.show(only, self._log.folding)
                self._moved()
            except InvalidInput as error:
                self._say(str(error))
                self.ask(Prompt("Filter", narrow, text or ""))

        hint = f"as in: {log_wording.FILTER_EXAMPLE}"
        self.ask(Prompt("Filter", narrow, log_wording.filter_text(self._log.only), hint))

    def action_search(self) -> None:
        def highlight(text: str) -> None:
            self._pane.search = text
            self._draw()

        def search(text: str | None) -> None:
            highlight(text or "")
            if text:  # from the end, all that there is to find is above
                self._find(backwards=self._log.following)

        self.ask(Prompt("Search", search, "", "the whole run; a capital matches case", highlight))

    def action_next_match(self) -> None:
        self._find(backwards=False)

    def action_previous_match(self) -> None:
        self._find(backwards=True)

    def action_first_error(self) -> None:
        where = "that the filter shows" if self._log.only != LogFilter() else "of this run"
        self._jump(self._log.first_error, f"No line {where} looks like an error.")

    def action_copy(self) -> None:
        if entry := self._log.here:
            self.app.copy_to_clipboard(log_wording.log_text(entry))
            self.cockpit.tell("Copied the line, if this terminal allows it.")

    def action_save(self) -> None:
        def save(name: str | None) -> None:
            if name:
                self.cockpit.perform(partial(saving.save, self._log, self._feed, name))

        self.ask(Prompt("Save to", save, f"{self.view.name}-{time.strftime('%Y%m%d-%H%M%S')}.log"))

    def _find(self, backwards: bool) -> None:
        if text := self._pane.search:
            find = partial(self._log.find, text, backwards)
            self._jump(find, f"No line has {text!r}.", backwards)
        else:
            self.action_search()

    def _jump(
        self, find: Callable[[], Awaitable[Entry | None]], miss: str, backwards: bool | None = None
    ) -> None:
        async def jump() -> None:
            here = None if self._log.following and backwards else self._log.here
            if (found := await find()) is None:
                copying = " Some are still being copied." if self._feed.to_come else ""
                return self._say(miss + copying)
            self._pane.reveal(found)
            wrapped = backwards is not None and here and (found > here) == backwards
            edge = "end" if backwards else "start"
            return self._say(f"Went on from the {edge}." if wrapped else "")

        self._say("Searching…")
        self._start("finding", jump)

    def _start(self, group: str, work: Callable[[], Awaitable[None]]) -> None:
        async def guarded() -> None:
            try:
                await work()
            except TpudeckError as error:
                self._failure = f"{error} Then go back, and open the logs again."
                self._draw()

        self.run_worker(guarded(), group=group, exclusive=True)

    def _moved(self) -> None:
        """Cancel any search under way, which would pull the cursor away again."""
        self.workers.cancel_group(self, "finding")
        self._say("")

    def _say(self, remark: str) -> None:
        self._remark = remark
        self._draw()

    def _draw(self) -> None:
        if not self._reading or not self.is_attached:
            return
        view, log, pane, key_for = self.view, self._log, self._pane, self.cockpit.key_for
        subject = status.subject(view, log, pane.search)
        mode = status.mode(view, log, pane.wrap, key_for)
        self._title.show(spread(subject, mode, self.app.size.width))
        details = status.details(view, self.gone, log, self._feed)
        notes = self._with_signs([("!", self._failure, "bad"), ("·", self._remark, "accent")])
        self._details.show(*details, *notes)
        pane.empty = "" if self._failure else status.emptiness(view, log, self._feed, key_for)
        pane.draw()
