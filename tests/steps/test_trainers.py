"""Whole logs: where each has got to, and under which step its numbers are filed."""

import pytest

from tests.agent.test_wire import RUN
from tests.steps.logs import LOGS
from tpudeck_agent.daemon.observer import Observer
from tpudeck_agent.protocol.wire import Past
from tpudeck_agent.steps import StepReader


@pytest.mark.parametrize("name", LOGS)
def test_the_agent_reports_the_step_the_total_and_the_training_loss(name):
    log = LOGS[name]
    observer = Observer(RUN, 1, Past(), True, 0)
    observer.feed([(n, n, 1, "stdout", line) for n, line in enumerate(log.lines)], 99)
    progress = observer.progress(99)
    assert (progress.step, progress.total, progress.loss) == (log.step, log.total, log.loss)


@pytest.mark.parametrize("name", [name for name, log in LOGS.items() if log.values])
def test_other_numbers_are_filed_under_their_step(name):
    log, filed = LOGS[name], []
    reader = StepReader(on_values=filed.append)
    for line in log.lines:
        reader.feed(line)
    for step, expected in log.values.items():
        found = {k: v for each in filed if each.step == step for k, v in each.values.items()}
        assert {key: found.get(key) for key in expected} == expected, found
    assert [each.loss for each in filed if each.loss is not None][-1:] in ([log.loss], [])
