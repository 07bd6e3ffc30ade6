"""Which failures are tried again, with the real worker and observer on one made-up host."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.agent.test_wire import RUN
from tests.diagnosis.logs import through
from tests.simulation.hosts import SimulatedHost
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang import retry_policy
from tpudeck_agent.gang.plan import Plan, Trouble
from tpudeck_agent.protocol.wire import ENDED, Assessment, Failure, Order

SEGV, MOST = -11, 30
UNAVAILABLE = "ERROR: HTTP error 503 while getting a wheel"


def play(job, lasts=1.0, **policy):
    """`job(n)` gives the lines and the status of the nth job. Returns the ending and the count."""
    first = SimpleNamespace(choice=lambda choices: choices[0])
    world = SimpleNamespace(now=0.0, capped=(), random=first)
    host = SimulatedHost(world, 0)
    host.boot_agent()
    host.worker.assign(replace(RUN, worker=0, peers=("host",), **{"retries": 3, **policy}))
    jobs = 0
    while host.memory.order.phase not in ENDED and jobs < MOST:
        world.now += 1
        host.worker.converge(world.now, world.now)
        if host.job and not host.job.began:
            lines, code = job(jobs := jobs + 1)
            host.job.began = True
            world.now += lasts
            for line in lines:
                host.job.say(world.now, line)
            host.job.end(code)
    return host.memory.order, jobs


def steps(numbers, total="", lead=""):
    return [f"{lead}step {n}{total} | loss 2.5" for n in numbers]


def test_a_crash_after_the_last_step_is_not_trained_again_from_zero():
    order, jobs = play(lambda n: (steps(range(1, 11), "/10"), SEGV))
    assert (order.phase, jobs) == ("failed", 1)
    assert "After its last step: It crashed with SIGSEGV" in order.reason


@pytest.mark.parametrize(("codes", "phase"), [((SEGV, 0), "succeeded"), ((SEGV, SEGV), "failed")])
def test_with_a_checkpoint_it_gets_one_more_attempt(codes, phase):
    def job(n):
        before = [*steps(range(1, 6), "/10"), "saved step 5"] if n == 1 else ["resumed from step 5"]
        return [*before, *steps(range(6, 11), "/10")], codes[min(n, 2) - 1]

    order, jobs = play(job)
    assert (order.phase, jobs) == (phase, 2)


def test_the_last_step_of_an_epoch_is_not_the_last_step():
    order, jobs = play(lambda n: (["Epoch 1", *steps(range(1, 11), "/10")], SEGV if n < 3 else 0))
    assert (order.phase, jobs) == ("succeeded", 3)


@pytest.mark.parametrize(("lasts", "attempts"), [(1, 4), (700, 2)])
def test_hours_of_training_are_not_done_four_times_for_the_same_end(lasts, attempts):
    order, jobs = play(lambda n: (steps(range(1, 11)), SEGV), lasts)
    assert (order.phase, jobs) == ("failed", attempts)


def test_long_attempts_that_end_at_different_steps_keep_their_retries():
    order, jobs = play(lambda n: (steps(range(1, 20 - n)), SEGV), 700)
    assert (order.phase, jobs) == ("failed", 4)


@pytest.mark.parametrize(
    "lines",
    [
        lambda n: [],
        lambda n: ["working", *(f"batch {batch} done" for batch in range(9))],
        lambda n: [f"run {'abcdefghij'[n % 10] * n}: batch {batch} done" for batch in range(9)],
    ],
)
def test_a_crash_loop_whose_steps_cannot_be_read_ends_however_long_its_attempts(lines):
    order, jobs = play(lambda n: (lines(n), SEGV), lasts=7200, hang_timeout=0)
    assert (order.phase, jobs) == ("failed", 4)


@pytest.mark.parametrize(
    "lines",
    [
        lambda n: steps(range(1, 20 - n), lead=f"epoch {n} "),
        lambda n: [f"Epoch {n}", *steps(range(1, 20 - n))],
        lambda n: [f"batch {batch} done" for batch in range(9 * n, 9 * n + 9)],
        # A second stage, which never gets as far as the first.
        lambda n: steps([900]) if n == 1 else steps([*[1000] * (n == 2), 10 * n, 10 * n + 1]),
    ],
)
def test_new_work_of_any_kind_gives_the_retries_back(lines):
    order, jobs = play(lambda n: (lines(n), SEGV if n < 12 else 0))
    assert (order.phase, jobs) == ("succeeded", 12)


@pytest.mark.parametrize(
    ("line", "first_attempt", "failures", "ending"),
    [
        (UNAVAILABLE, 1, 2, ("succeeded", 4)),
        (UNAVAILABLE, 1, MOST, ("failed", 4)),
        ("make: no rule for that", 1, 1, ("failed", 1)),
        ("make: no rule for that", 5, 1, ("succeeded", 3)),  # it worked before the preemption
    ],
)
def test_a_setup_is_tried_again_if_its_fault_may_pass(line, first_attempt, failures, ending):
    def job(n):
        return ([line], 1) if n <= failures else ([], 0)

    order, jobs = play(job, setup="install", first_attempt=first_attempt)
    assert (order.phase, jobs) == ending


def test_a_run_whose_loss_ends_as_nan_has_failed_and_one_that_recovers_has_not():
    for last, phase in (("nan", "failed"), ("2.5", "succeeded")):
        losses = zip(itertools.count(1), ("3.0", "nan", last))
        lines = [f"step {step}/3 | loss {loss}" for step, loss in losses]
        order, jobs = play(lambda n, lines=lines: (lines, 0))
        assert (order.phase, jobs) == (phase, 1)


def raises(exception, *frames):
    return through(*frames, raising=exception).splitlines()


def resumed(n, upto):
    return [*(["saved step 1"] if n == 1 else ["resumed from step 1"]), *steps(range(2, upto))]


@pytest.mark.parametrize(
    ("lines", "attempts"),
    [
        (lambda n: [*resumed(n, 9), *raises(f"RuntimeError: <Batch at 0x{n}f>")], 2),
        (lambda n: raises("RuntimeError: odd"), 2),
        (lambda n: [*resumed(n, 9 - n), *raises("RuntimeError: odd")], 4),
        (lambda n: [*resumed(n, 9), *raises(f"RuntimeError: shard {n}")], 4),
        (lambda n: [*resumed(n, 9), *raises("RuntimeError: odd", f"job/m{n}.py load")], 4),
        (lambda n: [*resumed(n, 9), *raises("OSError: odd", "gcsfs/core.py read")], 4),
        (lambda n: [*resumed(n, 9), "Segmentation fault"], 4),
    ],
)
def test_only_the_same_exception_at_the_same_place_and_step_ends_the_retries(lines, attempts):
    order, jobs = play(lambda n: (lines(n), 1))
    assert (order.phase, jobs) == ("failed", attempts)


def test_long_attempts_with_no_readable_step_may_have_failed_at_different_points():
    order, jobs = play(lambda n: (raises("RuntimeError: odd"), 1), lasts=7200, hang_timeout=0)
    assert (order.phase, jobs) == ("failed", 4)


@pytest.mark.parametrize(("failures", "ending"), [(1, ("succeeded", 3)), (MOST, ("failed", 3))])
def test_a_run_that_has_trained_gets_a_second_try_at_starting(failures, ending):
    def job(n):
        if n == 1:
            return steps(range(1, 9)), SEGV
        return (raises("FileNotFoundError: /mnt/data"), 1) if n <= 1 + failures else ([], 0)

    order, jobs = play(job)
    assert (order.phase, jobs) == ending


def test_a_run_that_has_never_trained_gets_none():
    order, jobs = play(lambda n: (raises("FileNotFoundError: /mnt/data"), 1))
    assert (order.phase, jobs) == ("failed", 1)


def test_a_service_is_given_time_to_come_back():
    def waits(kind):
        failure = Failure(Verdict(kind, 0, "", (), "restart", ""), 1, 1)
        plan = Plan(Order(1, "waiting", 1, 0), Assessment(failure=failure))
        trouble = Trouble("exit", 0, 1, 1.0)
        return [retry_policy.backoff(replace(plan, crashes=n), trouble) for n in (1, 2, 3)]

    assert (waits("transient"), waits("unknown")) == ([2, 8, 32], [0, 1, 3])


def test_a_follower_that_never_hears_its_leader_ends_the_run_past_the_leaders_orders():
    world = SimpleNamespace(now=0.0, capped=(), random=SimpleNamespace(choice=min))
    (host := SimulatedHost(world, 1)).boot_agent()
    host.worker.assign(replace(RUN, worker=1, peers=("a", "b"), first_serial=5000))
    for now in (0, RUN.join_timeout):
        host.worker.converge(now, now)
    assert host.memory.order.phase == "failed" and host.memory.order.serial > 5000
