"""Compute Engine's list filters."""

import pytest

from tpudeck_emulator.api.compute import filters
from tpudeck_emulator.cloud.status import ReasonError

ITEMS = [
    {"name": "a", "status": "RUNNING", "labels": {"team": "vision"}, "cpus": 12},
    {"name": "b", "status": "TERMINATED", "scheduling": {"preemptible": True}, "cpus": 4},
    {"name": "c", "status": "RUNNING", "cpus": 96},
]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", "abc"),
        ("labels.team:*", "a"),
        ('labels.team != "vision"', "bc"),
        ("scheduling.preemptible = true", "b"),
        ("cpus > 8", "ac"),
        ("(name = a) OR (name = b) AND status = RUN*", "a"),
        ("NOT (name = a OR name = b)", "c"),
        ("(name eq '[ab]')(status ne RUN.*)", "b"),
    ],
)
def test_a_filter_picks_what_it_names(text, names):
    assert "".join(item["name"] for item in filter(filters.parse(text), ITEMS)) == names


@pytest.mark.parametrize(
    "text", ["name", "(name = a", "name = a OR", "(name eq a) (cpus > 8)", "guestAccelerators:*"]
)
def test_a_malformed_filter_is_refused(text):
    with pytest.raises(ReasonError, match="Invalid list filter expression"):
        filters.parse(text)
