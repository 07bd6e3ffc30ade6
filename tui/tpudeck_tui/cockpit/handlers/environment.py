"""Actions that get a project or a slice ready to train."""

import asyncio
from functools import partial

from tpudeck import SliceView, TpudeckError, environment, notebooks
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.handlers.selection import check_ready, chosen, confirm
from tpudeck_tui.cockpit.screens.text import TextPage
from tpudeck_tui.cockpit.widgets.page import Page


def action_preflight(page: Page) -> None:
    fleet, view = page.fleet, page.selected()
    name, zone = None, fleet.zone
    if view and view.slice.ref.project == fleet.settings.project:
        name, zone = view.name, view.slice.ref.zone
    text = TextPage(f"Preflight of {name or fleet.settings.project}", "Checking…")

    async def check(_: Say) -> None:
        lines = wording.check_lines(await fleet.project.preflight(name, zone=zone))
        text.fill([[(line, "bad" if line[0] == "✕" else "plain")] for line in lines])

    page.cockpit.open(text)
    page.cockpit.perform(check)


def action_setup(page: Page) -> None:
    async def setup(view: SliceView, say: Say) -> str:
        await environment.setup(page.fleet, view, say=say)
        return f"{view.name} is set up."

    details = ["Gives each worker a Python for the trainer, with JAX for its chips."]
    confirm(page, chosen(page, check_ready), "Set up", lambda _: details, setup)


def action_verify(page: Page) -> None:
    async def verify(view: SliceView, say: Say) -> str:
        found = await environment.verify(page.fleet, view, say)
        if not found.ok:
            raise TpudeckError(" ".join(found.problems))
        devices = wording.count(found.workers[0].total or 0, "device")
        return " ".join([f"JAX sees {devices} on {view.name}.", *found.notes])

    details = ["Starts JAX on all workers together, unless the chips are in use."]
    confirm(page, chosen(page, check_ready), "Verify", lambda _: details, verify)


def action_notebook(page: Page) -> None:
    async def hold(view: SliceView, say: Say) -> None:
        async with notebooks.notebook(page.fleet, view, say=say) as url:
            page.cockpit.copy_to_clipboard(url)
            say(f"JupyterLab on {view.name}, until you quit: {url}")
            await asyncio.Event().wait()

    async def start(view: SliceView, _: Say) -> None:
        page.cockpit.perform(partial(hold, view))  # apart, as it need not hold up quitting

    details = ["Installs JupyterLab on worker 0, and opens a tunnel to it from this machine."]
    confirm(page, chosen(page, check_ready), "Open a notebook on", lambda _: details, start)
