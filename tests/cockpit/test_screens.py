"""In the table of actions, every key does one thing, and something carries it out."""

from collections import Counter

import pytest

from tests.support.stage import Stage, staged
from tests.support.waiting import eventually
from tpudeck_tui.cockpit.actions import ACTIONS, EVERYWHERE
from tpudeck_tui.cockpit.app import Cockpit, _load_the_rest
from tpudeck_tui.cockpit.widgets.page import Page, SlicePage
from tpudeck_tui.cockpit.widgets.pane import Pane

HANDLERS = _load_the_rest()
PAGES = [page for page in Page.__subclasses__() + SlicePage.__subclasses__() if page.NAME]


def test_every_page_is_known_to_the_table():
    assert sorted(page.NAME for page in PAGES) == sorted(EVERYWHERE.split())


def test_every_action_is_on_some_screen_and_on_no_unknown_one():
    known = set(EVERYWHERE.split())
    assert [a.id for a in ACTIONS if not (a.pages and known.issuperset(a.pages.split()))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.NAME)
def test_a_screen_has_each_key_once_and_something_to_carry_out_each_action(page):
    here = [action for action in ACTIONS if page.NAME in action.pages.split()]
    keys = Counter(key for action in here for key in action.keys.split())
    assert [key for key, uses in keys.items() if uses > 1] == []

    owners = Pane, page, Cockpit, *HANDLERS
    assert [a.id for a in here if not any(hasattr(o, f"action_{a.id}") for o in owners)] == []


async def test_the_page_keys_move_the_cursor_by_a_page(tmp_path):
    slices = [staged(f"slice-{n:02}", "v6e-16", "us-east5-b") for n in range(50)]
    async with Stage(tmp_path, slices) as stage, Cockpit(stage).run_test() as pilot:
        table = pilot.app.page.table
        await eventually(lambda: table.rows, "the slices")
        await pilot.press("pagedown")
        assert table.selected is table.rows[table.size.height - 2]
        await pilot.press("pageup")
        assert table.selected is table.rows[0]
