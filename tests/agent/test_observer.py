"""When a job counts as stalled, hung, started over or successful."""

from dataclasses import replace

import pytest

from tests.agent.test_wire import RUN
from tpudeck_agent.daemon.observer import Observer, Uncaught
from tpudeck_agent.protocol.wire import Past
from tpudeck_agent.system.usage import Usage

TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "a.py", line 1, in <module>',
    "OSError: x",
]
TIMEOUT, CEILING = 1800, 8 * 1800


def observing(timed_lines, past=None, **policy):
    observer = Observer(replace(RUN, **policy), 2, past or Past(), training=True, now=0)
    for at, text in timed_lines:
        observer.feed([(0, at, 2, "stdout", text)], at)
    return observer


def steps_at(*times, first=1):
    return [(at, f"step {step} | loss 2.5") for step, at in enumerate(times, first)]


def at(observer, now, usage=Usage(), **more):  # noqa: B008
    observer.measure(usage, now)
    return observer.progress(now, **more)


@pytest.mark.parametrize(
    ("lines", "silence", "pace"),
    [
        ([(1, "compiling")], TIMEOUT - 1, "unarmed"),
        ([(1, "compiling")], TIMEOUT, "hung"),
        ([(1, "  0%|          | 0/5000 [00:00<?, ?it/s]")], TIMEOUT, "hung"),
        (steps_at(5000), 899, "quiet"),  # the wait for the first step is no gap
        (steps_at(5000), CEILING - 1, "stalled"),  # nor does one step show how long they take
        (steps_at(5000), CEILING, "hung"),
        (steps_at(1, 2, 3, 4), 29, "quiet"),
        (steps_at(1, 2, 3, 4), 30, "stalled"),
        (steps_at(1, 2, 3, 4), TIMEOUT - 1, "stalled"),
        (steps_at(1, 2, 3, 4), TIMEOUT, "hung"),
        (steps_at(1, 2, 1002, 1003), 1999, "stepping"),
        (steps_at(1, 2, 1002, 1003), 2999, "stalled"),
        (steps_at(1, 2, 1002, 1003), 3000, "hung"),
        (steps_at(1, 2, 10002), CEILING, "hung"),
    ],
)
def test_the_pace_after_a_silence(lines, silence, pace):
    assert at(observing(lines), lines[-1][0] + silence).pace == pace


def test_nothing_is_hung_before_its_processes_have_been_looked_at():
    assert observing(steps_at(1, 2, 3, 4)).progress(5000).pace == "stalled"


def test_warnings_and_a_redrawn_bar_are_not_progress():
    bar = "train:   2%|▏    | 120/5000 [01:06<44:44,  1.82it/s, loss=3.21]"
    lines = [*steps_at(0.1, 0.5), (1, bar), (900, bar), (1700, "still waiting for a peer")]
    assert at(observing(lines), 1801).pace == "hung"


def test_an_evaluation_of_any_length_is_progress_and_no_gap():
    evaluation = [(10 + 100 * n, f"eval batch {n}/900 loss 1.2") for n in range(900)]
    observer = observing([*steps_at(1, 2, 3, 4), *evaluation, *steps_at(90_000, first=5)])
    assert at(observer, 90_001).pace == "stepping"
    assert at(observer, 90_000 + TIMEOUT).pace == "hung"


@pytest.mark.parametrize(
    ("usage", "doubt"),
    [
        (Usage(busy=True), "its processes are busy"),
        (Usage(printed=("working",)), "it still prints"),
        (Usage(holds_chips=True), "it has the chips, and no step can be read in its log"),
    ],
)
def test_a_doubtful_hang_waits_for_the_ceiling(usage, doubt):
    observer = observing([])
    assert at(observer, TIMEOUT - 1, usage).doubt == ""
    for now in (TIMEOUT, CEILING - 1):
        progress = at(observer, now, usage)
        assert (progress.pace, progress.doubt) == ("stalled", doubt)
    assert at(observer, CEILING, usage).pace == "hung"
    assert at(observing([], hang_ceiling=2000), 2000, usage).pace == "hung"


@pytest.mark.parametrize(
    "usage",
    [
        lambda n: Usage(moved_data=True),
        lambda n: Usage(printed=(f"scored {n} prompts",)),
        lambda n: Usage(logged=(f'{{"step": {n}, "loss": 2.5}}',)),
    ],
)
def test_work_that_the_log_does_not_show_is_progress(usage):
    observer = observing([])
    for now in range(1000, 3 * CEILING, 1000):
        progress = at(observer, now, usage(now))
        assert (progress.pace, progress.doubt) == ("unarmed", "")


def test_a_counter_in_a_file_that_is_not_its_output_proves_nothing():
    observer = observing([])
    paces = [at(observer, n, Usage(logged=(f"sent {n} records",))).pace for n in (900, 1800)]
    assert paces == ["unarmed", "hung"]


def test_a_gap_seen_in_an_earlier_attempt_counts_and_a_timeout_of_zero_never_fires():
    assert at(observing(steps_at(1), Past(longest_gap=1000)), 2900).pace == "stalled"
    assert at(observing(steps_at(1, 2, 3, 4), hang_timeout=0), 1e9).pace == "stalled"
    assert at(observing([], hang_timeout=0), 1e9).pace == "unarmed"


@pytest.mark.parametrize(
    ("raised", "usage", "lingering"),
    [
        (False, Usage(), False),  # the log alone
        (True, Usage(), True),
        (True, Usage(busy=True), True),
        (True, Usage(moved_data=True), False),  # a save that was under way
    ],
)
def test_a_traceback_is_the_end_only_if_python_says_so(raised, usage, lingering):
    observer = observing([*steps_at(1, 2), *((3, line) for line in TRACEBACK)])
    assert not observer.progress(3, raised).lingering
    assert at(observer, 20, usage, raised=raised).lingering is lingering


SAVED = Past(origin=1, saved=500, origin_loss=9.2)


@pytest.mark.parametrize(
    ("past", "lines", "started_over"),
    [
        (SAVED, ["step 1 | loss 9"], True),
        (SAVED, ["No checkpoint to restore", "step 1 | loss 9"], True),
        (Past(origin=100, saved=500), ["step 100 | loss 9"], True),
        (SAVED, ["step 401 | loss 3"], False),  # 500 was half written
        (Past(origin=1), ["step 1 | loss 9"], False),
        (Past(origin=0, saved=0), ["step 0 | loss 9"], False),
        (Past(origin=None, saved=500), ["step 1 | loss 9"], False),
        (SAVED, ["resumed from step 500", "step 1 | loss 9"], False),
        (SAVED, ["Resuming from epoch 4", "step 1 | loss 9"], False),
        (SAVED, ["Epoch 5", "step 1 | loss 9"], False),
        (SAVED, ["pretraining is done already", "step 1 | loss 9"], False),
        (SAVED, ["step 1 | loss 3"], False),  # these are trained weights
        (SAVED, ["1/500 ━━━━ 20s 55ms/step - loss: 9.2100"], False),
    ],
)
def test_starting_from_zero(past, lines, started_over):
    progress = observing([(1, line) for line in lines], past).progress(2)
    assert progress.step is not None
    assert progress.started_over is started_over


def test_the_first_step_of_a_later_stage_is_no_start_from_zero():
    observer = observing([(1, "step 1 | loss 9")], SAVED, command="python a.py && python b.py")
    assert not observer.progress(2).started_over


def test_a_loss_that_is_logged_by_epoch_is_seen_to_stop_being_finite():
    lines = [(1, "epoch 1 loss 3.2"), (2, "epoch 1 val_loss nan")]
    assert observing(lines).progress(3).nan == ""
    assert observing([*lines, (3, "Epoch 2: loss=nan")]).progress(4).nan == "Epoch 2: loss=nan"


CRASHED = [*steps_at(10, 20), *((21, line) for line in TRACEBACK)]


@pytest.mark.parametrize(
    ("command", "lines", "raised", "succeeded"),
    [
        ("bash train.sh", CRASHED, Uncaught(7, 1, 21, nested=False), False),
        ("bash train.sh", CRASHED[2:], Uncaught(7, 1, 21, nested=False), False),
        ("bash train.sh", CRASHED, Uncaught(7, 20.5, 21, nested=False), True),  # a later program
        ("bash train.sh", CRASHED, Uncaught(7, 1, 5, nested=False), True),  # an earlier one
        ("python train.py", CRASHED, Uncaught(7, 1, 21, nested=True), True),
        ("python check.py || ./train", CRASHED[2:], Uncaught(7, 1, 21, nested=False), True),
    ],
)
def test_a_status_of_0_does_not_hide_the_trainers_own_exception(command, lines, raised, succeeded):
    exit = observing(lines, command=command).exit({"code": 0}, [raised])
    assert exit.succeeded is succeeded
    assert ("OSError: x" in exit.testimony.summary) is not succeeded


@pytest.mark.parametrize(
    ("started", "raised", "succeeded"),
    [(1, 590, False), (599.9, 599.91, False), (1, 3, True)],  # the last is an optional first step
)
def test_an_exception_counts_though_its_traceback_went_to_a_file(started, raised, succeeded):
    observer = observing([(600, "done")], command="python t.py > log 2>&1; echo done")
    exit = observer.exit({"code": 0}, [Uncaught(7, started, raised, nested=False)])
    assert exit.succeeded is succeeded


def test_a_side_programs_exception_is_not_that_of_a_trainer_with_no_steps():
    side = [Uncaught(7, 1, 500, nested=False)]
    went_on = observing([(500 + n, "working") for n in range(1, 30)], command="bash go.sh")
    silent = observing([(600, "done")], command="python side.py & python t.py")
    assert went_on.exit({"code": 0}, side).succeeded
    assert silent.exit({"code": 0}, side).succeeded


@pytest.mark.parametrize(
    ("lines", "diverged"),
    [
        (["loss: 2.0", "loss: nan", "done"], True),
        (["step 1 | loss 2.0", "INFO:root:Final training loss = inf"], True),
        (["step 1 | loss 2.0", "Loss is NaN, stopping"], True),
        (["loss=nan", "loss=2.0"], False),
        (["loss=nan", "step 1 | loss 2.0"], False),
        (["step 1 | loss 2.0", "Loss is NaN, skipping this batch"], False),
        (["eval: loss nan", "best loss: inf", "max_loss=inf", "loss: info_nce"], False),
    ],
)
def test_a_loss_with_no_step_is_seen_to_stop_being_finite(lines, diverged):
    assert bool(observing([(1, line) for line in lines]).progress(2).nan) is diverged
