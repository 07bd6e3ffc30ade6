"""Failures whose words point at the wrong party: a request, a record, a kernel or a reporter."""

import pytest

from tests.diagnosis.logs import ECHO, STEPS, verdict_on
from tests.diagnosis.test_structure import ABORT, GRAIN, XLA, after, before, judged

READY = "INFO:     Application startup complete.\n"
ENGINE = "engine/core.py step"
HALT = f"{XLA}INTERNAL: Core halted unexpectedly: "
DIGEST = "E0105 10:00:00.1 2 digest.cc:2] Megascale detects a hang"


@pytest.mark.parametrize(
    ("kind", "exception"),
    [
        ("user_error", "AttributeError: 'tuple' object has no attribute 'shape'"),
        ("user_error", "NotImplementedError: that way of sampling"),
        ("user_error", "KeyError: 'request-7'"),
        ("oom_device", f"{XLA}RESOURCE_EXHAUSTED: Error allocating device buffer"),
    ],
)
def test_one_request_does_not_end_a_server_for_good(kind, exception):
    crash = before(ENGINE, exception)
    assert judged(crash) == (kind, 0, "stop")
    assert judged(READY + crash) == (kind, 0, "restart")
    assert judged(crash, READY + crash)[2] == "restart"  # one host takes the requests


def test_a_trainer_with_a_server_beside_it_is_still_a_trainer():
    assert judged(READY + after("NameError: name 'lr' is not defined"))[2] == "stop"


def test_a_server_with_a_full_disk_stops():
    assert judged(READY + before("OSError: [Errno 28] No space left on device"))[2] == "stop"


def test_a_wrong_type_in_a_loader_that_has_worked_may_be_one_record():
    odd = "AttributeError: 'float' object has no attribute 'strip'"
    assert judged(STEPS + ECHO, after(GRAIN, odd)) == ("user_error", 1, "restart")
    assert judged(before(GRAIN, odd))[2] == "stop"
    assert judged(after(odd))[2] == "stop"


@pytest.mark.parametrize("reason", ["a Mosaic kernel left a copy unawaited", "BoundsCheck 3"])
def test_a_kernel_that_fails_its_own_check_is_no_fault_of_the_chip(reason):
    assert judged(before(ENGINE, HALT + reason)) == ("user_error", 0, "stop")
    assert judged(*[after(ENGINE, HALT + reason)] * 2) == ("user_error", None, "restart")


def test_a_chip_can_fail_while_it_runs_a_kernel():
    assert judged(after(ENGINE, f"{HALT}no reason. HLO: pallas_call.3"))[0] == "hardware"


def test_a_closed_driver_is_the_chips_fault_unless_a_peer_has_a_better_reason():
    closed = after(ENGINE, f"{XLA}FAILED_PRECONDITION: Driver not open")
    assert judged(closed) == ("hardware", 0, "restart")
    assert judged(closed, after("MemoryError"))[:2] == ("oom_host", 1)


def test_the_host_that_prints_the_whole_jobs_report_is_not_blamed_for_it():
    hung = verdict_on(f"{STEPS}{DIGEST} and knows no more.\n", STEPS)
    assert (hung.kind, hung.worker) == ("hang", None)
    two = f"{DIGEST} caused by bad TPU chips on t1v-n-a-w-1 and t1v-n-a-w-2\n"
    assert judged(STEPS + two + ABORT, *[STEPS + ABORT] * 2) == ("hardware", None, "restart")
