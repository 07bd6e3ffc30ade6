"""Formats in which a line means something only after the lines before it."""

import pytest

from tpudeck_agent.steps import Reading, StepReader


def bar(n, total):
    return f" 10%|█   | {n}/{total} [00:10<01:30,  2.00it/s]"


def keras(n, total):
    return f"{n}/{total} ━━━━━━━━━━━━━━━━━━━━ 2s 50ms/step - loss: 3.0"


def steps(*lines):
    reader = StepReader()
    return [reading.step if (reading := reader.feed(line)) else None for line in lines]


@pytest.mark.parametrize("loss", ["3.21", "'3.21'"])
def test_hugging_face_has_the_step_in_its_bar_and_the_loss_in_a_dict(loss):
    reader = StepReader()
    assert reader.feed(bar(10, 500)) is None
    logged = reader.feed(f"{{'loss': {loss}, 'learning_rate': 4.9e-05, 'epoch': 0.12}}")
    assert logged == Reading(10, 500, 3.21, 2, "steps/s")
    assert reader.feed(bar(11, 500)).step == 11


def test_hugging_faces_evaluation_bar_is_not_its_training_bar():
    loss = "{'loss': 3.2, 'epoch': 0.1}"
    seen = steps(bar(100, 500), loss, bar(1, 40), bar(40, 40), loss, bar(2, 500), bar(101, 500))
    assert seen == [None, 100, None, None, 100, None, 101]


def test_a_dict_may_land_on_the_end_of_a_bar():
    assert steps(bar(7, 500) + "{'loss': 3.2, 'epoch': 0.1}") == [7]


def test_a_loss_without_any_bar_is_still_reported():
    assert StepReader().feed("{'loss': 3.2, 'epoch': 0.1}") == Reading(loss=3.2)


def test_keras_evaluates_with_the_same_bar_but_no_epoch_line():
    seen = steps("Epoch 1/2", keras(9, 9), "Epoch 2/2", keras(1, 9), keras(9, 9), keras(1, 4))
    assert seen == [None, 9, None, 1, 9, None]


def test_maxtext_counts_from_zero_up_to_one_short_of_its_setting():
    reader = StepReader()
    reader.feed("I0105 10:00:00.1 1 pyconfig.py:716] Config param steps: 10")
    assert reader.feed("completed step: 0, seconds: 0.5, loss: 6.0").total == 9


def test_torchtitan_saves_the_step_that_it_logged_last():
    reader = StepReader()
    reader.feed("step: 500  loss:  3.2")
    done = "Finished saving the checkpoint (or staging if async is enabled)in 1.20 seconds."
    assert reader.feed(done) == Reading(saved=500)


def losses(*lines):
    """The training loss by the step under which it is filed."""
    filed = []
    reader = StepReader(on_values=filed.append)
    for line in lines:
        reader.feed(line)
    return {
        each.step: each.loss for each in filed + reader.pending_values() if each.loss is not None
    }


def logged(step, steps_an_epoch=250):
    return f"{{'loss': {step}.5, 'epoch': {round(step / steps_an_epoch, 2)}}}"


@pytest.mark.parametrize(
    "lines",
    [
        [bar(3, 500), logged(10), bar(10, 500), bar(14, 500), logged(20), bar(20, 500)],
        [logged(10), logged(20), bar(10, 500), bar(20, 500)],
        [bar(10, 500), logged(10), bar(11, 500), bar(20, 500), logged(20), bar(21, 500)],
        [bar(7, 500), logged(10), bar(14, 500), logged(20), bar(26, 500)],
        [bar(10, 500), logged(10), bar(10, 500), bar(20, 500), logged(20)],
    ],
    ids=["drawn again", "the bar's pipe is behind", "not drawn again", "sampled", "the log ends"],
)
def test_a_dict_is_filed_under_the_step_at_which_it_was_printed(lines):
    assert losses(*lines) == {10: 10.5, 20: 20.5}


@pytest.mark.parametrize("at", [[7, 14, 21], [1, 12, 24], [510, 520, 530], [1, 2, 3], [16, 32]])
def test_dicts_may_come_at_any_interval(at):
    lines = [line for n in at for line in (bar(n - 1, 750), logged(n), bar(n, 750))]
    assert losses(*lines) == {n: n + 0.5 for n in at}


def readings(*lines):
    reader = StepReader()
    return [reading for line in lines if (reading := reader.feed(line))]


def test_a_bar_that_may_count_only_the_steps_left_does_not_begin_a_run():
    first, second = readings(f"Training:{bar(1, 400)}", f"Training:{bar(2, 400)}")
    assert (first.per_epoch, first.total) == (True, None)
    assert (second.per_epoch, second.total) == (False, 400)


def test_a_bar_that_begins_again_has_no_total():
    *_, last = readings(*(f"Training:{bar(n, 400)}" for n in (399, 400, 1, 2)))
    assert (last.step, last.per_epoch, last.total) == (2, True, None)


def test_a_bar_of_microbatches_gives_way_to_the_printed_step():
    bars = [f"Training:{bar(n, 400)}" for n in (39, 40, 60)]
    *_, last = readings(*bars[:2], "step 10 loss 2", bars[2])
    assert (last.step, last.total) == (10, None)


def test_a_late_line_does_not_move_the_step_back_but_a_new_stage_does():
    lines = "step 100/100 lr 0.1", "[90] loss=2", "step 1/50 lr 0.1"
    assert [(r.step, r.total, r.loss) for r in readings(*lines)] == [
        (100, 100, None),
        (100, 100, 2),
        (1, 50, None),
    ]


def test_a_rounded_total_is_not_given_to_an_exact_step():
    drawn = "Progress on:train 120it/12.6kit rate:1.8it/s remaining:1:00 elapsed:05 postfix:-"
    assert [r.total for r in readings(drawn, "step 130 loss 2")] == [12600, None]


@pytest.mark.parametrize(
    "lines",
    [
        ["steps: 900", "z_loss: 0.1"],
        ["  epoch: 90", "  mlm_loss: 1.0"],
        ["{'iter': 900,", " 'lr': 0.1,", " 'seed': 1,", " 'weight_decay': 0.1}"],
        ["{'total_timesteps': 5000, 'lr': 0.1}"],
    ],
)
def test_settings_are_no_step(lines):
    assert readings(*lines) == []


def test_a_later_stage_takes_over_though_its_counter_ranks_lower():
    tuning = [f"epoch 1 step {n} loss 1.5" for n in range(1, 30)]
    *_, last = readings("step 90/100 loss 2", *tuning)
    assert (last.step, last.total, last.per_epoch) == (29, None, True)


def test_a_second_trainer_follows_one_that_stopped_early():
    first = bar(10, 500), logged(10), "{'train_runtime': 9.0, 'train_loss': 7.0, 'epoch': 0.04}"
    *_, last = readings(*first, bar(4, 80), logged(5), bar(5, 80))
    assert (last.step, last.total) == (5, 80)


def test_an_evaluation_before_the_first_loss_is_at_its_own_step():
    filed = []
    reader = StepReader(on_values=filed.append)
    for line in bar(47, 500), "{'eval_loss': 3.0, 'epoch': 0.2}", bar(50, 500), bar(60, 500):
        reader.feed(line)
    assert [(each.step, each.values["eval_loss"]) for each in filed] == [(50, 3.0)]


def test_a_loss_after_the_end_of_the_bar_is_not_its_loss():
    assert losses(f"train:{bar(5, 9)}", "loss: 2.0", f"train:{bar(9, 9)}", "loss: 7.0") == {5: 2.0}


def test_an_epoch_that_is_not_finite_does_no_harm():
    assert losses(bar(3, 500), "{'loss': 2.0, 'epoch': inf}", bar(9, 500)) == {9: 2.0}
