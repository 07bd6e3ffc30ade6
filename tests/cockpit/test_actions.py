"""The cockpit's actions on real emulated slices."""

import sys

import pytest

from benchmarks.terminal import Terminal
from tests.support import foreign
from tests.support.lab import STEPPER, ZONE
from tests.support.screen import row_of, shows
from tests.support.waiting import eventually
from tpudeck import Conflict, SliceSpec
from tpudeck_tui.cockpit.app import Cockpit


async def test_a_first_look_at_slices_of_others_attaches_to_them_together(lab, fleet):
    for name in ("one", "two", "three"):
        await foreign.slice_of_theirs(fleet, name, "v4-8")
        await foreign.start(fleet, name=name)
    app = Cockpit(fleet)
    async with app.run_test(size=(160, 40)) as pilot:
        await shows(app, "3 slices")
        await pilot.press("j", "space", "space", "l")
        await shows(app, "Attach to 2 slices?")
        await pilot.press("y")
        for name in ("two", "three"):
            await eventually(lambda name=name: "2.5000" in row_of(app, name), "its loss")
        assert "attached" not in row_of(app, "one")

        await pilot.press("/", *"one", "enter", "l")
        await shows(app, "The slice one is grace's")
        await pilot.press("y")
        await shows(app, "| loss 2.5")
        await pilot.press("escape", "enter")
        await shows(app, "chip 3")
        await shows(app, "Chips held by process")
        await shows(app, "2.5000 ┤")


async def test_the_form_prices_a_slice_and_starts_its_run_and_a_command_is_grouped(lab, fleet):
    app = Cockpit(fleet)
    async with app.run_test() as pilot:
        await shows(app, "No slices")
        await pilot.press("n", *"box", "tab", *"V4-16", "tab", *ZONE, "tab", "tab", "tab")
        app.focused.value = STEPPER
        await shows(app, "about $7.73 an hour")
        await pilot.press("enter")
        await shows(app, "Create box?")
        await shows(app, "about $7.73 an hour")
        assert lab.requests("POST") == []
        await pilot.press("y")
        await shows(app, "The run is started on box")

        await shows(app, "running, attempt 1")
        await pilot.press("x", *"echo [b]hi", "enter")
        await shows(app, "✓ workers 0-1 (2): exit 0 [b]hi")
        await pilot.press("escape", "P")
        await shows(app, "✓ project")
        await pilot.press("escape", ":", *"verify", "enter")
        await shows(app, "Verify box?")
        await pilot.press("y")
        await shows(app, "verifying would take its chips")
        await pilot.press("ctrl+k")
        await shows(app, "Stop the run on box?")
        await pilot.press("y")
        name = (await fleet.status("box", prices=False)).run.name
        await shows(app, f"The run {name} has stopped")
        await eventually(lambda: "but billing" in row_of(app, "box"), "a warning")


@pytest.mark.demo_fleet
async def test_clearing_stopping_starting_and_deleting_several(lab, fleet):
    app = Cockpit(fleet)
    async with app.run_test(size=(120, 30)) as pilot:
        await shows(app, "13 slices")
        await pilot.press("C", *"long-context", "enter")
        await shows(app, "long-context is cleared")
        await pilot.press("/", *"notebook", "enter", "U", "y")
        await shows(app, "notebook is started")
        await eventually(lambda: "ready" in row_of(app, "notebook"), "it to be listed as ready")
        await pilot.press("S", *"notebook", "enter")
        await shows(app, "notebook is stopped")

        await pilot.press("escape", "/", *"owner:tuning !creating !a2-", "enter", "ctrl+a", "S")
        await shows(app, "2 of the marked slices are left out")
        await pilot.press("ctrl+d", *"delete", "enter")
        await shows(app, "That is not delete 2")
        await pilot.press(*" 2", "enter")
        await shows(app, "0 of 10 slices")
    deleted = {call["path"].split("?")[0].rpartition("/")[2] for call in lab.requests("DELETE")}
    assert deleted == {"long-context", "sft-chat", "reward-model"}
    with pytest.raises(Conflict, match="not known to be dead"):
        await fleet.clear("moe-ablation")


async def test_a_shell_borrows_the_terminal_and_gives_it_back(lab, fleet):
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    with Terminal([sys.executable, "-m", "tpudeck_tui"], (100, 30)) as terminal:
        terminal.until("1 slice")
        terminal.send("\rjssq")  # what is typed ahead of the shell is no command
        terminal.until("Worker 1 of box. Exit to come back")
        terminal.send("echo $((6 * 7)) at $(stty size)\r")
        terminal.until("42 at 30 100")
        terminal.send("clear; exit\r")
        terminal.until(lambda text: "42 at" not in text and "2 workers" in text)
        terminal.send("?")
        terminal.until("Type to narrow the list")
