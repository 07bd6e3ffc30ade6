"""What the screens declare adds up to one table in which every key does one thing."""

import importlib
from collections import Counter
from pathlib import Path

import pytest

from tpudeck_tui import cockpit
from tpudeck_tui.cockpit.actions import ACTIONS, SCREENS
from tpudeck_tui.cockpit.widgets.page import Page


def test_every_folder_with_a_page_is_registered():
    folders = {page.parent.name for page in Path(cockpit.__file__).parent.glob("*/page.py")}
    assert {screen.name for screen in SCREENS} == folders - {"frame"}


def test_every_action_is_on_some_screen():
    assert [action.id for action in ACTIONS if not action.pages] == []


@pytest.mark.parametrize("screen", SCREENS, ids=lambda screen: screen.name)
def test_a_screen_has_each_key_once_and_a_method_for_each_action_of_its_own(screen):
    here = [action for action in ACTIONS if screen.name in action.pages.split()]
    keys = Counter(key for action in here for key in action.keys.split())
    assert [key for key, uses in keys.items() if uses > 1] == []

    defined = vars(importlib.import_module(f"{screen.package}.page")).values()
    pages = [kind for kind in defined if isinstance(kind, type) and issubclass(kind, Page)]
    (page,) = (kind for kind in pages if screen.name == kind.NAME)
    assert [a.id for a in screen.actions if not (a.does or hasattr(page, f"action_{a.id}"))] == []
