"""Actions that go back, leave, or lead to a list of choices or a slice's record."""

import json
from functools import partial

from tpudeck import SliceView, TpudeckError
from tpudeck.model.progress import Say
from tpudeck_tui.cockpit.actions import MOVEMENT
from tpudeck_tui.cockpit.dialogs.chooser import Choice, Chooser
from tpudeck_tui.cockpit.dialogs.confirm import Confirm
from tpudeck_tui.cockpit.handlers.doer import Doer
from tpudeck_tui.cockpit.slice.page import OneSlicePage
from tpudeck_tui.cockpit.text.page import TextPage
from tpudeck_tui.cockpit.widgets.lines import Row

_MOVEMENT = {action.id for action in MOVEMENT}


class Going(Doer):
    def action_back(self) -> None:
        cockpit = self.cockpit
        if cockpit.activities.dismiss() or len(cockpit.screen_stack) == 1:
            cockpit.page.redraw()
        else:
            cockpit.pop_screen()

    def action_describe(self) -> None:
        if not (view := self.cockpit.page.selected()):
            return
        self.cockpit.open(
            page := TextPage(f"{view.name}, as Google has it", "Asking Google Cloud…")
        )

        async def describe(_: Say) -> str:
            try:
                lines = json.dumps(await self.fleet.describe(view), indent=2).splitlines()
                page.fill(list(map(_keyed, lines)))
            except TpudeckError:
                page.fill([["Nothing came. Go back, and try again."]])
                raise
            return ""

        self.cockpit.perform(describe)

    def action_help(self) -> None:
        self._choose("Keys", self._choices(movement=True))

    def action_palette(self) -> None:
        slices = (
            Choice("", v.name, f"Open {v.name}, in {v.slice.ref.zone}", partial(self._open, v))
            for v in self.cockpit.snapshot.slices
        )
        self._choose("Actions and slices", [*self._choices(movement=False), *slices])

    def action_leave(self) -> None:
        cockpit = self.cockpit
        if not (unfinished := cockpit.activities.unfinished):
            return cockpit.exit()
        warning = (
            "It may be left half done: a run not started, or a slice deleted and not made again."
        )
        dialog = Confirm("Quit before the last action has finished?", unfinished[0].text, [warning])
        return cockpit.open(dialog, lambda _: cockpit.exit())

    def _open(self, view: SliceView) -> None:
        self.cockpit.open(OneSlicePage(view))

    def _choices(self, movement: bool) -> list[Choice]:
        cockpit = self.cockpit
        return [
            Choice(
                " ".join([a.key, *a.keys.split()[1:2]]).replace("ctrl+", "^"),
                a.label,
                a.help,
                partial(cockpit.do, a),
            )
            for a in cockpit.actions_on(cockpit.page)
            if movement or a.id not in _MOVEMENT
        ]

    def _choose(self, title: str, choices: list[Choice]) -> None:
        cockpit = self.cockpit
        cockpit.open(Chooser(title, choices), lambda choice: cockpit.call_later(choice.pick))


def _keyed(line: str) -> Row:
    key, colon, value = line.partition('": ')
    return [(key + colon, "accent"), value] if colon else [line]
