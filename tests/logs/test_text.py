import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpudeck import InvalidInput
from tpudeck.model.log_entries import Entry
from tpudeck.model.text import coloured
from tpudeck.model.worker_numbers import parse_workers
from tpudeck_tui.messages.log_wording import log_text

PIECES = [*"\x1b[]m;0138\x07\x9b\x9d\r\n\x08\\Px灵\u202e", "\x1b[", "\x1b[31m", "38;5;"]


def entry(text):
    return Entry(0, 0, 1, 1, "stdout", 0, text)


def test_colours_stay_and_end_with_the_line_and_nothing_else_is_obeyed():
    text = "\x1b]52;c;aGk=\x07\x1b[2J\x1b[1;8;5;38;5;8mgrey\x1b[8m\x1b[38;2;1;2;999m"
    assert coloured(text) == "\x1b[1;38;5;8mgrey\x1b[0m"
    assert log_text(entry(text)) == "grey"


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_whatever_a_host_prints_only_colours_reach_the_terminal(text):
    shown = log_text(entry(text), colours=True)
    assert re.sub(r"\x1b\[[0-9;]+m", "", shown).isprintable()
    assert log_text(entry(text)).isprintable()


def test_a_huge_line_is_clipped_on_a_screen_and_whole_elsewhere():
    assert log_text(entry("x" * 65536), clipped=True).endswith("x … and 61,536 more characters")
    assert len(log_text(entry("x" * 65536))) == 65536


def test_workers_are_named_by_numbers_and_ranges():
    assert parse_workers("7, w0-2 3") == {0, 1, 2, 3, 7}
    assert parse_workers("all") is None
    with pytest.raises(InvalidInput, match="like 3, or 0-3,7"):
        parse_workers("5-2")
