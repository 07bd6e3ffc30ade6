"""The notation of the rules."""

import pytest

from tpudeck_agent.diagnosis.rules import RANKED, Rule


def test_a_rule_inherits_its_words_but_no_phrases_and_a_line_may_go_on():
    first = Rule("hang", "restart").with_text("""
    title: It hung
    advice: Wait: it
      may pass.
    anywhere: stuck""")
    second = first.with_text("""
    in_errors: frozen""")
    assert second == Rule("hang", "restart", "cause", "It hung", "Wait: it may pass.", "", "frozen")


def test_an_unknown_label_is_refused():
    with pytest.raises((ValueError, TypeError), match="anywere"):
        Rule("hang", "restart").with_text("\n    anywere: stuck")


def test_no_label_is_indented_into_the_part_above_it():
    for rule in RANKED:
        assert ":" not in rule.anywhere + rule.in_errors
        assert not any(f"{label}: " in rule.title + rule.advice for label in Rule._fields)
