"""No text crashes either reader, or makes a result too large to send."""

import json
from dataclasses import asdict
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.diagnosis.logs import CAUSED, ECHO, STEPS, WHILE_HANDLING, traceback
from tpudeck_agent.diagnosis import FailureReader, Kind, conclude
from tpudeck_agent.steps import StepReader

WHOLE = [
    *(STEPS + ECHO + CAUSED + WHILE_HANDLING + traceback("ValueError: odd:")).splitlines(),
    "Training stopped: ",
    "received SIGTERM",
    "Killed",
    "saved step ",
    "{'loss': 1, 'epoch': 1}",
    "train: 1%|#| 1/9 [00:01<00:09, 0.00s/it]",
    "1/9 ━━━━━━━━ 1s 0ms/step - loss: 1",
]
PIECES = ['{"step": ', ', "loss": ', "}", "[", "step ", "loss ", "dt ", "nan", "1e999", "9" * 400]
PIECES += ["0", ".", "/", "\r", "\x08", "\x1b[", "\ud800", "😀" * 400, " ", "²", "٣"]
LINES = st.lists(st.sampled_from(WHOLE) | st.sampled_from(PIECES) | st.text(), max_size=6).map(
    "".join
)


@settings(deadline=None, max_examples=300, derandomize=True, database=None)
@given(st.lists(LINES, max_size=20), st.none() | st.integers(-64, 255), st.booleans())
def test_any_text_gives_a_small_result_and_a_verdict(lines, code, stopped):
    reader, failures = StepReader(r"T(?P<step>\S*) (?P<loss>\S*)"), FailureReader()
    for line in lines:
        reading = reader.feed(line)
        assert reading is None or reading.step is None or reading.step >= 0
        failures.feed(line, reading=reading)
    result = failures.result(code, stopped=stopped)
    assert len(json.dumps(asdict(result), allow_nan=False)) < 4096
    verdict = conclude({0: result})
    assert verdict.kind in get_args(Kind)
    assert verdict.summary and verdict.summary.isprintable()
