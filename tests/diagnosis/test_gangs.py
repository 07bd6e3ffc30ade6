"""One worker has the cause, and the others echo it in each of the ways that they can."""

import pytest

from tests.diagnosis.logs import ECHO, STEPS, examine, traceback, verdict_on
from tpudeck_agent.diagnosis import conclude

XLA = "jaxlib.xla_extension.XlaRuntimeError: "
ABORT = "Fatal Python error: Aborted\n\nThread 0x1 (most recent call first):\n"
SIGTERM = "Received SIGTERM, exiting\n"

CAUSES = [
    ("oom_device", traceback(f"{XLA}RESOURCE_EXHAUSTED: Error allocating device buffer"), 1),
    ("oom_host", "run.sh: line 3: 77 Killed python train.py", 137),
    ("disk_full", traceback("OSError: [Errno 28] No space left on device"), 1),
    ("user_error", traceback("ValueError: bad batch"), 1),
    ("nan", traceback("FloatingPointError: invalid value (nan) encountered in jit(step)"), 1),
    ("auth", traceback("google.api_core.exceptions.Forbidden: 403 POST"), 1),
    ("transient", traceback("requests.exceptions.ReadTimeout: Read timed out."), 1),
    ("checkpoint", traceback("ValueError: Found incomplete checkpoint at 7"), 1),
    ("hardware", "E0105 10:00:00.1 9 chip.cc:3] Received Error Interrupt! fatal: true", 134),
    ("device_busy", traceback("RuntimeError: open(/dev/vfio/0): Device or resource busy"), 1),
    ("version_mismatch", traceback("ImportError: _XLAC.so: undefined symbol: _ZN2at"), 1),
]
ECHOES = [
    (ECHO + ABORT, 134),
    (traceback(f"{XLA}DEADLINE_EXCEEDED: Barrier timed out."), 1),
    (traceback(f"{XLA}FAILED_PRECONDITION: The program continuator has halted unexpectedly."), 1),
    (traceback(f"{XLA}INTERNAL: the stream is in an error state"), 1),
    (traceback("RuntimeError: Failed to meet rendezvous 'step': Socket closed (14)"), 17),
    (traceback("ConnectionResetError: [Errno 104] Connection reset by peer"), 1),
    ("[E105 10:00:00.1 NCCL.cpp:6] Watchdog caught collective operation timeout\n" + ABORT, 134),
    ("Megascale hang detected: Timed out waiting for 4 graphs to complete\n", 1),
    ("*** SIGTERM received by PID 8 (TID 8) on cpu 1 from PID 7\n", 143),
    (SIGTERM, 143),
    ("", 143),
]


@pytest.mark.parametrize(("kind", "cause", "code"), CAUSES, ids=[cause[0] for cause in CAUSES])
def test_the_cause_is_found_among_its_echoes(kind, cause, code):
    for echo, echo_code in ECHOES:
        for exits in ({}, {0: echo_code, 1: echo_code, 2: code, 3: echo_code}):
            logs = [STEPS + log for log in (echo, echo, cause, echo)]
            verdict = verdict_on(*logs, exits=exits)
            assert (verdict.kind, verdict.worker) == (kind, 2), (echo, exits)


def test_a_preempted_host_is_the_cause_of_its_peers_exceptions():
    odd = traceback("RuntimeError: odd")
    verdict = verdict_on(odd, SIGTERM, odd)
    assert (verdict.kind, verdict.worker) == ("preempted", 1)


def test_an_exception_after_the_others_sigterms_is_part_of_the_preemption():
    signalled = examine(STEPS + SIGTERM, at=1).result(143)
    raised = examine(STEPS + traceback("RuntimeError: odd"), at=2).result(1)
    assert conclude({0: signalled, 1: signalled, 2: raised}).kind == "preempted"
