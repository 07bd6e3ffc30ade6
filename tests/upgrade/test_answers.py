"""Today's commands say of the frozen files what the release said of them."""

import json

import pytest

from tests.upgrade import frozen

ORDER = ("worker", "attempt", "step", "stream", "text")


def without(value, *keys):
    if isinstance(value, dict):
        return {key: without(each, *keys) for key, each in value.items() if key not in keys}
    return [without(each, *keys) for each in value] if isinstance(value, list) else value


def lasting(question, answer, person):
    """The part of an answer that follows from the files alone."""
    verb = question.split()[0]
    if verb == "why":  # its words may improve, and a run's worry ends with its slice
        return {} if answer["ongoing"] else {k: answer[k] for k in ("kind", "worker", "attempt")}
    if verb == "cost":  # what a vanished slice may add grows until someone looks
        return without(answer, "left_out", "possible_usd")
    if person == "bob" and verb != "history":
        # A host's times, and so its lines' place among others', go by when its uploads arrived.
        return sorted(without(answer, "time"), key=lambda row: [row.get(key) for key in ORDER])
    return answer


def check_costs_by_run(old, new):
    """Each slice's idle time is now a line, and includes what the release charged to ended runs."""
    old, new = old.pop("lines"), new.pop("lines")
    for key in ("hours", "usd", "payable_usd", "estimated_usd"):
        assert sum(line[key] for line in new) == pytest.approx(sum(line[key] for line in old))
    was, now = ({line["id"]: line for line in lines if line["id"]} for lines in (old, new))
    assert was.keys() == now.keys()
    for run, line in was.items():
        if line["state"] in ("succeeded", "failed"):
            assert 0 < now[run]["usd"] <= line["usd"]
            line = without(line, "hours", "usd", "payable_usd", "estimated_usd")
        else:
            line = line | {"state": "stopped"}  # as its slice has gone
        assert frozen.lost(line, now[run], run) == []


@pytest.mark.slow
@pytest.mark.parametrize("person", frozen.QUESTIONS)
def test_logs_metrics_verdicts_history_and_cost_are_the_same(tmp_path, person):
    before = json.loads((frozen.FROZEN / f"answers-to-{person}.json").read_text())
    now = frozen.answers(tmp_path, person)
    steps = sorted((point["step"], point["loss"]) for point in now["metrics shared"])
    assert steps == [(step, 20.5 - step) for step in range(6, 16)]
    # Looking notices that the slices have gone, and adds that.
    frozen_at = float((frozen.FROZEN / "time").read_text())
    for answers in before, now:
        answers["history"] = [entry for entry in answers["history"] if entry["time"] <= frozen_at]
    for question in frozen.QUESTIONS[person]:
        old, new = (lasting(question, each[question], person) for each in (before, now))
        if question.endswith("--by run"):
            check_costs_by_run(old, new)
        assert frozen.lost(old, new, question) == []
