"""A quick share of the gang's simulation, and proof that it can fail."""

import math
from dataclasses import replace

import pytest

from tests.simulation.gang import outcome
from tpudeck_agent.gang import stalls, warnings, worker
from tpudeck_agent.gang.plan import GangView


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_no_schedule_doubles_a_trainer_mixes_attempts_or_gets_stuck(first):
    outcomes = [outcome(seed) for seed in range(first, first + 200)]
    assert [detail for ending, detail in outcomes if ending == "BROKEN"] == []
    assert {ending for ending, _ in outcomes} == {"succeeded", "stopped", "failed"}


@pytest.mark.parametrize("seed", [374, 1229])
def test_a_stop_reaches_a_worker_that_holds_a_lost_leaders_order_of_the_same_number(seed):
    assert outcome(seed)[0] == "stopped"


def forgetful(run, order, job, *state, next_action=worker.next_action):
    return next_action(run, order, replace(job, busy=False), *state)


@pytest.mark.parametrize(
    ("owner", "name", "mistake", "finding"),
    [
        (GangView, "complete", property(lambda gang: True), "mixed attempts"),
        (warnings, "pace", lambda run, gang: "stepping", "stuck"),
        (
            warnings,
            "pace",
            lambda run, gang: "hung" if gang.absent else "stepping",
            "healthy trainer",
        ),
        (worker, "gives_up", lambda *_: False, "stuck"),
        (stalls, "ceiling", lambda run: math.inf, "stuck"),
        (worker, "next_action", forgetful, "stuck"),
    ],
)
def test_a_planted_mistake_is_found(monkeypatch, owner, name, mistake, finding):
    monkeypatch.setattr(owner, name, mistake)
    assert any(finding in str(outcome(seed)) for seed in range(300))
