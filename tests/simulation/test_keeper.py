"""A quick share of the keeper's simulation, and proof that it can fail."""

import math

import pytest

from tests.simulation.keeper import outcome
from tpudeck.recovery import decide, reconciler
from tpudeck.run_state import changes


def test_no_schedule_deletes_a_live_slice_leaks_one_or_gets_stuck():
    outcomes = [outcome(seed) for seed in range(1000)]
    assert [detail for ending, detail in outcomes if ending == "BROKEN"] == []
    assert {ending for ending, _ in outcomes} == {"training", "succeeded", "stopped", "failed"}


def silence_is_absence(run, seen, *more, next_step=decide.next_step):
    return next_step(run, decide.Absent() if isinstance(seen, decide.Unreachable) else seen, *more)


@pytest.mark.parametrize(
    ("owner", "name", "mistake", "finding"),
    [
        (reconciler, "SEND_WITHIN", math.inf, "a live slice was deleted"),
        (reconciler, "TAKEOVER", 0, "a live slice was deleted"),
        (reconciler, "TAKEOVER", math.inf, "stuck"),
        (changes, "basis", lambda record: None, "seed"),
        (decide, "next_step", silence_is_absence, "given up"),
        (decide, "waits_for_its_name", lambda run, slice: False, "given up"),
        (decide, "is_recovering_at_home", lambda run: False, "another run's slice was taken"),
        (decide, "_rule_for_silent", lambda run, slice: "always", "a live slice was deleted"),
        (decide, "_rule_for_silent", lambda run, slice: None, "stuck"),
    ],
)
def test_a_planted_mistake_is_found(monkeypatch, owner, name, mistake, finding):
    monkeypatch.setattr(owner, name, mistake)
    assert any(finding in str(outcome(seed)) for seed in range(5000))
