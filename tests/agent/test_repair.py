"""Whatever becomes of the agent's state files, it can start, and says what it lost."""

import json
from pathlib import Path

import pytest

from tests.agent.test_wire import ORDER, RUN
from tpudeck_agent.daemon.host import RealHost
from tpudeck_agent.daemon.repair import repair
from tpudeck_agent.gang.worker import SavedState
from tpudeck_agent.protocol import journal
from tpudeck_agent.protocol.layout import TIMELINE, Layout
from tpudeck_agent.runner import scripts
from tpudeck_agent.system import files

MEMORY = SavedState(7, "0123456789abcdef", RUN, ORDER)
DAMAGE = {
    "cut short": lambda data: data[:-9],
    "zeros at the end": lambda data: data[:-9] + bytes(9),
    "a wrong type": lambda data: json.dumps(json.loads(data) | {"order": 1, "id": 1}).encode(),
    "too deep": lambda data: data[:-1] + b', "a": ' + b"[" * 10**5,
}


@pytest.fixture
def layout(tmp_path):
    """A host whose job has succeeded."""
    RealHost(layout := Layout(str(tmp_path)), "").save_state(MEMORY)
    files.write(layout.job, job := scripts.job_for(RUN, ORDER, layout, ""))
    files.write(layout.outcome, {"id": job["id"], "after": 0, "code": 0, "ended": True})
    return layout


def contents(layout):
    return {path: path.read_bytes() for path in Path(layout.root).glob("*.json*")}


def test_sound_files_and_those_of_a_later_version_are_left_alone(layout, capsys):
    Path(layout.job).write_text('{"format": 2}')
    before = contents(layout)
    repair(layout)
    assert contents(layout) == before and not capsys.readouterr().err


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("which", ["memory", "job", "outcome"])
def test_a_damaged_file_costs_only_itself(layout, capsys, which, damage):
    path = Path(getattr(layout, which))
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    before = contents(layout)
    repair(layout)
    repair(layout)
    assert Path(f"{path}.damaged").read_bytes() == before.pop(path)
    assert before.items() <= contents(layout).items()
    assert capsys.readouterr().err.count(f"{path} was damaged") == 1

    host = RealHost(layout, "")
    memory, job = host.load_state(), host.poll(RUN)
    assert memory.disk == MEMORY.disk and memory.life >= MEMORY.life
    assert memory.run == (None if which == "memory" else RUN)
    if which != "job":
        (event,) = journal.Reader(layout.journal(RUN.run_id + TIMELINE)).read()
        assert "was damaged" in event[4]
        assert not job.busy and job.exit.succeeded == (which == "memory")  # and is not run again
