"""Which worker is to blame."""

from tests.diagnosis.logs import ECHO, STEPS, examine, traceback, verdict_on
from tpudeck_agent import diagnosis
from tpudeck_agent.diagnosis import conclude

FULL = traceback("OSError: [Errno 28] No space left on device")
ODD = traceback("RuntimeError: odd")


def stopped(log=STEPS):
    return examine(log).result(-15, stopped=True)


def blame(*results):
    verdict = conclude(dict(enumerate(results)))
    return verdict.kind, verdict.worker


def test_echoes_are_set_aside_whichever_task_they_name():
    verdict = verdict_on(ECHO, ECHO, FULL + ECHO)
    assert (verdict.kind, verdict.worker) == ("disk_full", 2)
    assert not any("heartbeat" in line for line in verdict.evidence)


def test_nobody_is_singled_out_when_all_fail_alike():
    assert blame(examine(FULL, 1).result(1), examine(FULL, 2).result(1)) == (
        "disk_full",
        None,
    )
    assert verdict_on(ECHO, ECHO).worker is None


def test_the_earlier_of_two_causes_wins():
    halted = traceback("RuntimeError: Core halted unexpectedly")
    assert blame(examine(FULL, 9).result(1), examine(halted, 5).result(1)) == ("hardware", 1)
    late, early = "I0105 10:00:09.0 1 a.py:1] go\n", "I0105 10:00:05.0 1 a.py:1] go\n"
    assert verdict_on(late + FULL, early + halted).worker == 1


def test_the_one_that_does_not_complain_is_the_culprit():
    verdict = verdict_on(STEPS + ECHO, STEPS, STEPS + ECHO)
    assert (verdict.kind, verdict.worker) == ("peer_lost", 1)
    assert "after step 2" in verdict.summary
    assert verdict_on(ECHO, STEPS, STEPS).worker is None


def test_a_worker_never_heard_from_is_suspected_before_those_that_were_stopped():
    complaint = examine(ECHO).result(134)
    assert blame(complaint, stopped(), diagnosis.WorkerResult()) == ("peer_lost", 2)


def test_a_kill_outranks_the_errors_that_it_provokes():
    assert blame(examine(ODD).result(1), examine(STEPS).result(-9)) == ("peer_lost", 1)


def test_a_bare_exit_is_not_blamed_on_what_a_stopped_worker_had_logged():
    bystander = stopped(STEPS + "ERROR: 403 Forbidden")
    verdict = conclude({0: bystander, 1: examine(STEPS).result(3)})
    assert (verdict.kind, verdict.worker, verdict.action) == ("unknown", 1, "restart")


def test_a_lingering_worker_that_was_stopped_is_still_the_cause():
    assert blame(stopped(), stopped(STEPS + ODD)) == ("user_error", 1)


def test_host_memory_stops_only_a_run_that_is_known_to_have_saved_nothing():
    def action(log):
        killed = examine(log).result(-9, oom_killed=True)
        return conclude({0: killed}).action

    assert action(STEPS) == "restart"
    assert action(f"resumed from step 1\n{STEPS}saved step 2") == "restart"
    assert action(f"resumed from step 1\n{STEPS}") == "stop"


def test_success_needs_every_worker():
    done = examine(STEPS).result(0)
    assert blame(done, done) == ("none", None)
    assert blame(done, examine(STEPS).result(1)) == ("unknown", 1)
    assert blame(stopped(), stopped()) == ("unknown", None)
    assert blame() == ("unknown", None)


def test_a_survivors_old_complaint_does_not_stop_the_run():
    survivor = examine("ERROR: 403 Forbidden\n" + ECHO).result(134)
    assert blame(survivor, examine("").result(-9)) == ("peer_lost", 1)
    assert conclude({0: survivor}).action == "restart"
