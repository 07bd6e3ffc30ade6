"""Actions that go onto a slice's hosts: attach, a shell, and one command everywhere."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from textual.app import SuspendNotSupported

from tpudeck import Answer, Conflict, SliceView, TpudeckError
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.dialogs.dialog import Confirm, Waiting
from tpudeck_tui.cockpit.handlers.selection import (
    check_ready,
    chosen,
    confirm,
    name_or_count,
    on_each,
)
from tpudeck_tui.cockpit.screens.logs.page import LogsPage
from tpudeck_tui.cockpit.screens.text import TextPage
from tpudeck_tui.cockpit.widgets.footer import Prompt
from tpudeck_tui.cockpit.widgets.lines import Row
from tpudeck_tui.cockpit.widgets.page import Page
from tpudeck_tui.messages import confirmations

COMMAND_SECONDS = 600.0


def action_attach(page: Page, then_logs: bool = False) -> None:
    def check(view: SliceView) -> None:
        if view.slice.workload:
            raise Conflict(f"{view.name} needs no attaching: its logs are read from its pods.")
        if run := view.live_run:
            raise Conflict(f"tpudeck already {'watches' if run.attached else 'runs'} {view.name}.")
        check_ready(view)

    async def attach(view: SliceView, say: Say) -> str:
        attached = await page.fleet.attach(view, say=say)
        if then_logs and len(views) == 1 and page.cockpit.screen is page and not page.prompt:
            page.cockpit.open(LogsPage(attached))
        return f"{view.name} is attached."

    looked_at = page.selected() if then_logs else None
    alone = [looked_at] if looked_at and looked_at not in page.targets() else None
    views = chosen(page, check, alone)
    confirm(page, views, "Attach to", lambda _: list(confirmations.ATTACHING), attach)


def action_shell(page: Page) -> None:
    if view := page.selected():
        _open_shell(page, view, page.worker(), may_add_key=False)


def _open_shell(page: Page, view: SliceView, worker: int, may_add_key: bool) -> None:
    """Connect behind a dialog, which stays up after a failure: the person may still be typing."""
    page.cockpit.open(dialog := Waiting(f"A shell on worker {worker} of {view.name}"))

    async def shell() -> None:
        try:
            check_ready(view)
            if not (may_add_key or await page.fleet.hosts.has_key(view)):
                dialog.close(None)
                _ask_to_add_key(page, [view], lambda: _open_shell(page, view, worker, True))
                return
            dialog.say("Connecting…")
            await page.fleet.hosts.enter(view, dialog.say, [worker])
            if dialog.is_active:
                await _hand_over_terminal(page, view, worker)
                dialog.close(None)
        except TpudeckError as error:
            dialog.say(str(error))

    page.cockpit.run_worker(shell())


async def _hand_over_terminal(page: Page, view: SliceView, worker: int) -> None:
    try:
        with page.cockpit.batch_update(), page.cockpit.suspend():
            print(f"Worker {worker} of {view.name}. Exit to come back to tpudeck.", flush=True)
            # An exception must not pass through `suspend`, which would then never resume.
            shell = page.fleet.hosts.shell(view, worker)
            (ending,) = await asyncio.gather(shell, return_exceptions=True)
    except SuspendNotSupported:
        raise TpudeckError(
            f"This terminal cannot be lent. Run `tpudeck ssh {view.name}`."
        ) from None
    if isinstance(ending, BaseException):
        raise TpudeckError(str(ending)) from ending


def action_execute(page: Page) -> None:
    if not (views := chosen(page, check_ready)):
        return
    workers = wording.count(sum(view.slice.hosts for view in views), "worker")
    cockpit, where = page.cockpit, f"{workers} of {name_or_count(views)}"

    async def begin(command: str, _: Say) -> None:
        execute = partial(_execute, page, views, command, where)
        if lacking := [view for view in views if not await page.fleet.hosts.has_key(view)]:
            _ask_to_add_key(page, lacking, execute)
        else:
            execute()

    def typed(command: str | None) -> None:
        if command and command.strip():
            cockpit.last_command = command
            cockpit.perform(partial(begin, command))

    page.ask(Prompt(f"Run on {where}:", typed, hint=cockpit.last_command or "such as df -h /"))


def _execute(page: Page, views: Sequence[SliceView], command: str, where: str) -> None:
    page.cockpit.open(output := TextPage(f"$ {command}  on {where}", "Waiting for the workers…"))
    results: dict[int, list[Row]] = {}

    async def execute(view: SliceView, say: Say) -> str:
        rows: list[Row] = [[(view.name, "strong")]] if len(views) > 1 else []
        try:
            answers = await page.fleet.hosts.execute(view, command, None, COMMAND_SECONDS, say)
            rows += [row for answer in answers for row in _rows(answer)]
        except TpudeckError as error:
            rows.append([(str(error), "bad")])
            raise
        finally:
            results[id(view)] = rows
            output.fill([row for each in views for row in results.get(id(each), ())])
        failed = sum(len(answer.workers) for answer in answers if answer.status != 0)
        return f"On {view.name}, it failed on {wording.count(failed, 'worker')}." if failed else ""

    on_each(output, views, execute)  # so the marks stay, for the next command


def _ask_to_add_key(page: Page, views: Sequence[SliceView], then: Callable[[], None]) -> None:
    about = ", ".join(view.name for view in views)
    detail = "It goes in the slice's metadata, or in your OS Login profile. Nothing is installed."
    page.cockpit.open(Confirm("Add tpudeck's SSH key?", about, [detail]), lambda _: then())


def _rows(answer: Answer) -> list[Row]:
    heading: Row = [(wording.answer_heading(answer), "good" if answer.status == 0 else "bad")]
    return [heading, *([f"  {line}"] for line in wording.answer_lines(answer)), ()]
