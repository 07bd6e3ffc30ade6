import pytest

from tpudeck.model import wording


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.4, "0s"), (59.9, "59s"), (65, "1m 05s"), (11_100, "3h 05m"), (187_200, "2d 4h")],
)
def test_a_runs_duration_has_two_units(seconds, text):
    assert wording.span(seconds) == text
