"""Lines that could be taken for the step, the total or the training loss, and change a verdict."""

import pytest

from tests.steps.logs import bar, trainer_log
from tpudeck_agent.steps import Reading, StepReader


def after(*lines):
    reader = StepReader()
    for line in lines:
        reader.feed(line)
    return reader


@pytest.mark.parametrize("setting", ["  # Steps: 700", "Number of training steps: 700"])
def test_a_bare_bar_is_known_by_a_length_that_was_announced_in_words(setting):
    reading = after(setting, bar(0, 700)).feed(bar(30, 700))
    assert (reading.step, reading.total) == (30, 700)


def test_one_epochs_bar_does_not_shorten_a_printed_total():
    reader = after(bar(1, 60, "Training"), bar(49, 60, "Training"), "step 50/180 loss 0.5")
    reading = reader.feed(bar(60, 60, "Training"))
    assert (reading.step, reading.total) == (60, 180)


@pytest.mark.parametrize(
    "completion",
    [
        "Step 2: Work out the loss: 80 - 35 = 45",
        "Step 3: Total loss = 1,200",
        "│ A farmer sells eggs │ **Step 1:** loss = 6 │ 0.50 │",
        "Step 2. Total return = 30",
    ],
)
@pytest.mark.parametrize(
    "training", [[bar(10, 500), trainer_log(0.5, 0.02)], ["Step 10: loss=0.5, lr=0.1"]]
)
def test_a_models_worked_answer_is_no_step(training, completion):
    assert after(*training).feed(completion) is None


def test_a_trainers_own_line_may_have_a_whole_loss():
    assert after("Step 1: loss=3").feed("Step 2: loss=0") == Reading(2, loss=0)


@pytest.mark.parametrize("note", ["(validation)", "[test]"])
def test_a_loss_may_be_called_an_evaluations_after_its_number(note):
    filed = []
    reader = StepReader(on_values=filed.append)
    reader.feed("step 20 loss 2.5 (train)")
    assert reader.feed(f"step 20 loss 9.5 {note}") is None
    assert [(each.loss, each.values) for each in filed] == [(2.5, {}), (None, {"eval_loss": 9.5})]
