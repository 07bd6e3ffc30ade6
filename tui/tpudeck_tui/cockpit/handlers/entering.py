"""Actions that go onto a slice's hosts: attach, a shell, and one command everywhere."""

import asyncio
from collections.abc import Callable, Sequence

from textual.app import SuspendNotSupported

from tpudeck import Answer, Conflict, SliceView, TpudeckError
from tpudeck.launch.start import require_ready
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.dialogs.confirm import Confirm
from tpudeck_tui.cockpit.dialogs.waiting import Waiting
from tpudeck_tui.cockpit.handlers.doer import Doer
from tpudeck_tui.cockpit.logs.page import LogsPage
from tpudeck_tui.cockpit.text.page import TextPage
from tpudeck_tui.cockpit.widgets.lines import Row
from tpudeck_tui.messages import stakes

COMMAND_SECONDS = 600.0


def _is_ready(view: SliceView) -> None:
    require_ready(view.slice)


def _can_be_attached(view: SliceView) -> None:
    if view.slice.workload:
        raise Conflict(f"{view.name} needs no attaching: its logs are read from its pods.")
    if view.run and not view.run.ended:
        raise Conflict(f"tpudeck already {'watches' if view.run.attached else 'runs'} {view.name}.")
    _is_ready(view)


class Entering(Doer):
    _last_command = ""

    def action_attach(self, then_logs: bool = False) -> None:
        cockpit, page = self.cockpit, self.cockpit.page
        looked_at = page.selected() if then_logs else None
        alone = [looked_at] if looked_at and looked_at not in page.targets() else None
        views = self.chosen(_can_be_attached, alone)

        async def attach(view: SliceView, say: Say) -> str:
            attached = await self.fleet.attach(view, say=say)
            if then_logs and len(views) == 1 and cockpit.screen is page and not page.prompt:
                cockpit.open(LogsPage(attached))
            return f"{view.name} is attached."

        self.confirm(views, "Attach to", lambda _: list(stakes.ATTACHING), attach)

    def action_shell(self) -> None:
        if view := self.cockpit.page.selected():
            self._open_shell(view, self.cockpit.page.worker(), may_add_key=False)

    def _open_shell(self, view: SliceView, worker: int, may_add_key: bool) -> None:
        """The dialog stays up after a failure, as the person may still be typing."""
        cockpit, dialog = self.cockpit, Waiting(f"A shell on worker {worker} of {view.name}")
        cockpit.open(dialog)

        async def shell() -> None:
            try:
                _is_ready(view)
                if not (may_add_key or await self.fleet.hosts.has_key(view)):
                    dialog.close(None)
                    return self._ask_to_add_key(
                        [view], lambda: self._open_shell(view, worker, True)
                    )
                dialog.say("Connecting…")
                await self.fleet.hosts.enter(view, dialog.say, [worker])
                if dialog.is_active:
                    await self._lend_terminal(view, worker)
                    dialog.close(None)
            except TpudeckError as error:
                dialog.say(str(error))
            return None

        cockpit.run_worker(shell())

    async def _lend_terminal(self, view: SliceView, worker: int) -> None:
        try:
            with self.cockpit.batch_update(), self.cockpit.suspend():
                print(f"Worker {worker} of {view.name}. Exit to come back to tpudeck.", flush=True)
                # An exception must not pass through `suspend`, which would then never resume.
                shell = self.fleet.hosts.shell(view, worker)
                (ending,) = await asyncio.gather(shell, return_exceptions=True)
        except SuspendNotSupported:
            raise TpudeckError(
                f"This terminal cannot be lent. Run `tpudeck ssh {view.name}`."
            ) from None
        if isinstance(ending, BaseException):
            raise TpudeckError(str(ending)) from ending

    def action_execute(self) -> None:
        if not (views := self.chosen(_is_ready)):
            return
        hosts = wording.count(sum(view.slice.hosts for view in views), "worker")
        where = f"{hosts} of {views[0].name if len(views) == 1 else f'{len(views)} slices'}"

        def typed(command: str | None) -> None:
            if command and command.strip():
                self._last_command = command
                self._with_key(views, lambda: self._execute(views, command, where))

        self.cockpit.page.ask(
            f"Run on {where}:", typed, hint=self._last_command or "such as df -h /"
        )

    def _execute(self, views: Sequence[SliceView], command: str, where: str) -> None:
        self.cockpit.open(page := TextPage(f"$ {command}  on {where}", "Waiting for the workers…"))
        results: dict[int, list[Row]] = {}

        async def execute(view: SliceView, say: Say) -> str:
            heading: list[Row] = [[(view.name, "strong")]] * (len(views) > 1)
            rows: list[Row] = []
            try:
                answers = await self.fleet.hosts.execute(view, command, None, COMMAND_SECONDS, say)
                rows = [row for answer in answers for row in _rows(answer)]
            except TpudeckError as error:
                rows = [[(str(error), "bad")]]
                raise
            finally:
                results[id(view)] = heading + rows
                page.fill([row for each in views for row in results.get(id(each), ())])
            failed = sum(len(answer.workers) for answer in answers if answer.status != 0)
            return f"On {view.name}, it failed on {wording.count(failed, 'worker')}." * bool(failed)

        self.on_each(views, execute)

    def _with_key(self, views: Sequence[SliceView], then: Callable[[], None]) -> None:
        async def check(_: Say) -> str:
            if lacking := [view for view in views if not await self.fleet.hosts.has_key(view)]:
                self._ask_to_add_key(lacking, then)
            else:
                then()
            return ""

        self.cockpit.perform(check)

    def _ask_to_add_key(self, views: Sequence[SliceView], then: Callable[[], None]) -> None:
        about = ", ".join(view.name for view in views)
        details = [
            "It goes in the slice's metadata, or in your OS Login profile. Nothing is installed."
        ]
        self.cockpit.open(Confirm("Add tpudeck's SSH key?", about, details), lambda _: then())


def _rows(answer: Answer) -> list[Row]:
    heading: Row = [(wording.answer_heading(answer), "good" if answer.status == 0 else "bad")]
    return [heading, *([f"  {line}"] for line in wording.answer_lines(answer)), ()]
