"""Whether one worker is done for, and whether it did its work."""

import pytest

from tests.diagnosis.logs import CAUSED, ECHO, MORE_STEPS, STEPS, examine, traceback

CRASH = traceback("RuntimeError: odd")
BAR = "train:  10%|█  | 5/50 [00:01<00:09,  5.00it/s, loss=3.2]"
SIGTERM = "W0105 10:00:00.1 4 preemption_notifier.cc:94] SIGTERM caught at 2026-01-05\n"
LAST_STEP = "step 2/2 loss 4.0\n"
FINISHED = "finished step 2 | digest 00ff\n"


@pytest.mark.parametrize(
    "log",
    [
        CRASH,
        ECHO,
        "2026-01-05 10:00:00 FATAL - the mesh is gone",
        "Fatal Python error: Segmentation fault",
        "x.py:1: UserWarning: could not find a font\n" + CRASH,
        "E0105 10:00:00.1 1 driver.cc:1] failed to poll\n" + CRASH,
        traceback("OSError: a", "load") + CAUSED + CRASH,
        f"{BAR}{CRASH}{BAR}",
    ],
)
def test_what_is_fatal(log):
    assert examine(STEPS + log).fatal


@pytest.mark.parametrize(
    "log",
    [
        CRASH + MORE_STEPS,
        CRASH + "still here\n" * 20,
        traceback("OSError: caught and printed", "upload"),
        "ERROR:root:upload failed\n" + CRASH,
        "WARNING:root:upload failed\n" + CRASH,
        CRASH + "Retrying in 5 s\n",
        "Exception ignored in: <function Loader.__del__>\n" + CRASH,
        "--- Logging error ---\n" + CRASH,
        "Exception in thread Thread-3:\n" + CRASH,
        "W0105 10:00:00.1 1 rpc.cc:1] Socket closed, maybe retrying the RPC",
        "E0105 10:00:00.1 1 cuda.cc:1] Unable to register cuDNN factory",
        "log_level: FATAL\nverbosity=FATAL seed=1",
        "ValueError: printed, not raised",
        'Thread 0x1 (most recent call first):\n  File "a.py", line 1 in <module>\nMemstats: fine',
        "I0105 10:00:00.1 1 flags.py:1] log level is FATAL",
    ],
)
def test_what_is_not_fatal(log):
    assert not examine(STEPS + log).fatal


def test_a_trainer_with_unreadable_steps_outlives_a_side_programs_traceback():
    assert examine(CRASH).fatal
    assert not examine(CRASH + "another batch done\n" * 300).fatal


@pytest.mark.parametrize(
    ("log", "code", "succeeded"),
    [
        ("", 0, True),
        ("", 1, False),
        ("", None, False),
        (CRASH + "No space left on device\nreceived SIGTERM\n", 0, True),
        (STEPS + SIGTERM, 0, False),
        (STEPS + SIGTERM + MORE_STEPS, 0, True),
        (STEPS + SIGTERM + FINISHED, 0, True),
        (STEPS + "Training stopped: `load_next_batch()` failed\nstep 3 | loss 3.0", 0, False),
        (STEPS + "Training stopped: Target loss 4.0 reached", 0, True),
        (LAST_STEP + "Training stopped: Checkpointing failed.", 0, False),
        ("step 1/9 loss 4.0\n" + CRASH, 0, False),
        (STEPS + FINISHED + ECHO, 134, False),
        (LAST_STEP + "Segmentation fault (core dumped)", 139, False),
        (LAST_STEP + traceback("OSError: No space left on device"), 1, False),
        (LAST_STEP, -9, False),
        (LAST_STEP + "saved step 2", -9, False),
        (LAST_STEP + FINISHED, 1, False),
        (LAST_STEP + "go.sh: line 3:  81 Segmentation fault  python t.py\ndone", 0, False),
        (STEPS + "bash: line 1:  81 Aborted  (core dumped) python t.py", 0, False),
        ("step 1/9 loss 4.0\ngo.sh: line 3:  81 Killed  python t.py", 0, False),
        (LAST_STEP + "go.sh: line 3:  80 Killed  tensorboard", 0, True),
        ("go.sh: line 2:  80 Aborted  python probe.py\n" + STEPS, 0, True),
        (LAST_STEP + "saved step 2\ngo.sh: line 3:  81 Aborted  python t.py", 0, True),
        (STEPS + "Training stopped: reached max steps", 0, True),
        (STEPS + "Training stopped: max_steps reached", 0, True),
        (LAST_STEP + CRASH, 0, True),  # a side program's
        ("step 0/2 loss 4.0\nstep 1/2 loss 3.0\n" + CRASH, 0, True),
        ("step 1/9 loss 4.0\n" + CRASH + "exported a shard\n" * 20, 0, True),
        ("Training finished\n" + STEPS, 1, False),
    ],
)
def test_success_weighs_status_signal_and_progress(log, code, succeeded):
    assert examine(log).result(code, exited=True).succeeded == succeeded


def test_a_running_worker_has_not_succeeded():
    assert not examine(STEPS + FINISHED).result().succeeded


def test_being_stopped_by_tpudeck_is_neither_success_nor_evidence():
    log = STEPS + SIGTERM + "Training stopped: Job received termination signal (SIGTERM).\n" + CRASH
    for code in (0, -9, -15):
        said = examine(log).result(code, stopped=True)
        assert (said.succeeded, said.kind) == (False, "none")


def test_only_the_kernel_can_confirm_that_a_kill_was_for_memory():
    assert examine(STEPS).result(-9, oom_killed=True).kind == "oom_host"
    assert examine(STEPS + "Killed").result(137).kind == "unknown"
