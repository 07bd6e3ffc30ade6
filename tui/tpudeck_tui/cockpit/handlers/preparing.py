"""Actions that get a project or a slice ready to train."""

import asyncio
from functools import partial

from tpudeck import SliceView, TpudeckError, environment, notebooks
from tpudeck.launch.start import require_ready
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.handlers.doer import Doer
from tpudeck_tui.cockpit.text.page import TextPage


class Preparing(Doer):
    def action_preflight(self) -> None:
        view = self.cockpit.page.selected()
        name = view.name if view and view.slice.ref.project == self.fleet.settings.project else None
        page = TextPage(f"Preflight of {name or self.fleet.settings.project}", "Checking…")
        self.cockpit.open(page)

        async def check(_: Say) -> str:
            zone = view.slice.ref.zone if view and name else self.fleet.zone
            checks = await self.fleet.project.preflight(name, zone=zone)
            page.fill(
                [
                    [(line, "bad" if line[0] == "✕" else "plain")]
                    for line in wording.check_lines(checks)
                ]
            )
            return ""

        self.cockpit.perform(check)

    def action_setup(self) -> None:
        async def setup(view: SliceView, say: Say) -> str:
            await environment.setup(self.fleet, view, say=say)
            return f"{view.name} is set up."

        details = ["Gives each worker a Python for the trainer, with JAX for its chips."]
        self.confirm(self._ready(), "Set up", lambda _: details, setup)

    def action_verify(self) -> None:
        async def verify(view: SliceView, say: Say) -> str:
            found = await environment.verify(self.fleet, view, say)
            if not found.ok:
                raise TpudeckError(" ".join(found.problems))
            devices = wording.count(found.workers[0].total or 0, "device")
            return " ".join([f"JAX sees {devices} on {view.name}.", *found.notes])

        details = ["Starts JAX on all workers together, unless the chips are in use."]
        self.confirm(self._ready(), "Verify", lambda _: details, verify)

    def action_notebook(self) -> None:
        async def hold(view: SliceView, say: Say) -> str:
            async with notebooks.notebook(self.fleet, view, say=say) as url:
                self.cockpit.copy_to_clipboard(url)
                say(f"JupyterLab on {view.name}, until you quit: {url}")
                await asyncio.Event().wait()
            return ""

        async def start(view: SliceView, _: Say) -> str:
            self.cockpit.perform(partial(hold, view))  # apart, as it need not hold up quitting
            return ""

        details = ["Installs JupyterLab on worker 0, and opens a tunnel to it from this machine."]
        self.confirm(self._ready(), "Open a notebook on", lambda _: details, start)

    def _ready(self) -> list[SliceView]:
        return self.chosen(lambda view: require_ready(view.slice))
