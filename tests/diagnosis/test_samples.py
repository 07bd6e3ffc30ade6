"""Real logs of JAX and MaxText, kept outside the repository."""

import os
from pathlib import Path

import pytest

from tpudeck_agent.diagnosis import FailureReader, diagnose
from tpudeck_agent.steps import StepReader

SAMPLES = os.environ.get("SAMPLE_LOGS")
pytestmark = pytest.mark.skipif(not SAMPLES, reason="SAMPLE_LOGS does not name the samples folder")

# The kind, the worker, the action, a part of the summary, and the logs that end in a crash.
EXPECTED = {
    "maxtext-finished": ("none", None, "none", "finished", []),
    "maxtext-resumed": ("none", None, "none", "finished", []),
    "maxtext-relaunched-when-finished": ("checkpoint", 0, "stop", "nothing left to train", [0]),
    "maxtext-preempted": ("preempted", None, "recreate", "SIGTERM", []),
    "worker-1-killed": ("peer_lost", 1, "restart", "SIGKILL", [0]),
    "worker-1-out-of-memory": ("oom_device", 1, "stop", "281474976710656 bytes", [0, 1]),
    "worker-1-raises": ("user_error", 1, "restart", "ValueError: bad batch at step 40", [0, 1]),
    "worker-1-raises-during-save": ("user_error", 1, "restart", "ValueError: bad batch", []),
}


def load(name):
    def by_worker(pattern):
        paths = sorted(Path(SAMPLES, name).glob(pattern))
        return {int(path.stem.removeprefix("worker-")): path.read_text() for path in paths}

    logs = {worker: text.splitlines() for worker, text in by_worker("*.log").items()}
    assert logs
    return logs, {worker: int(text) for worker, text in by_worker("*.exit").items()}


def test_every_folder_has_an_expectation():
    assert {path.name for path in Path(SAMPLES).iterdir() if path.is_dir()} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("with_exits", [True, False])
def test_the_verdict(name, with_exits):
    kind, worker, action, summary, _ = EXPECTED[name]
    logs, exits = load(name)
    verdict = diagnose(logs, exits if with_exits else {})
    assert (verdict.kind, verdict.worker, verdict.action) == (kind, worker, action)
    assert summary in verdict.summary or not with_exits
    assert bool(verdict.evidence) == (kind != "none")
    printed = [line for lines in logs.values() for line in lines]
    assert all(any(quote in line for line in printed) for quote in verdict.evidence)


@pytest.mark.parametrize("name", EXPECTED)
def test_success_and_fatal_output(name):
    kind, *_, fatal = EXPECTED[name]
    logs, exits = load(name)
    for worker, lines in logs.items():
        reader, failures = StepReader(), FailureReader()
        for line in lines:
            failures.feed(line, reading=reader.feed(line))
        assert failures.result(exits.get(worker)).succeeded == (kind == "none")
        assert failures.fatal == (worker in fatal)
