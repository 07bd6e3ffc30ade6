"""The shell scripts that tpudeck writes pass shellcheck, and its keeper's unit passes systemd.

Those that a launch sends over SSH are checked by the run in test_bare_python.py.
"""

import shutil
import subprocess
import sys

import pytest

from tpudeck import RunSpec
from tpudeck.agents import bootstrap
from tpudeck.cloud.additions import with_additions
from tpudeck.code import environment
from tpudeck.hosts import agent_client, programs
from tpudeck.keeper import vm
from tpudeck.limits import budget
from tpudeck.model.slices import Additions
from tpudeck.workflows import debugging
from tpudeck_agent.attach import follow
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.runner import scripts

needs_shellcheck = pytest.mark.skipif(
    not shutil.which("shellcheck"), reason="shellcheck is not installed"
)
AND_OR = "--exclude=SC2015"  # a note that in `A && B || C`, C runs if either fails, as is meant
THEIRS = {"alone": "", "bash": "#!/bin/bash\necho a\n", "sh": "#!/bin/sh\necho a\n", "bare": "ls\n"}


def check(folder, named, *options):
    for name, script in named.items():
        (folder / name).write_text(script)
    command = ["shellcheck", "--norc", "--format=gcc", *options, *named]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_shellcheck
def test_startup_scripts(tmp_path):
    """A keeper's VM gets the one without OS Login, alone."""
    named = {}
    for os_login in (False, True):
        ours = bootstrap.startup_script(
            "ada_example_org", "gs://lab/runs", "orders/1.json", os_login
        )
        additions = Additions(user="", key="", labels={}, metadata={}, script=ours)
        for kind, theirs in THEIRS.items():
            blueprint = with_additions(
                with_additions({"metadata": {"startup-script": theirs}}, additions), additions
            )
            named[f"{kind}-{os_login}"] = blueprint["metadata"]["startup-script"]
    check(tmp_path, named)


@needs_shellcheck
def test_the_scripts_of_jobs_and_helpers(tmp_path):
    spec = RunSpec("true", setup="sudo apt-get install git", pip="numpy")
    watching = wire.Assignment(
        "r", "box", "i", 0, ("a",), "k", "", adoption=wire.AttachRequest("i")
    )
    watcher = scripts.job_for(watching, wire.Order(1, "running", 1), Layout("/a b"), "/a b/c")
    named = {
        "setup": environment.setup_script(spec, environment.plan(spec)),
        "replay": environment.setup_script(spec, '{"pins": {"python": "3.11"}}'),
        "program": programs.COMMAND,
        "watcher": watcher["command"],
        "debugged": debugging._DEBUGGED.format(python="python", debugged="a", command="b"),
    }
    check(tmp_path, named, "--shell=bash")
    plain = {"relay": agent_client._RELAY, "pane": follow._PANE, "budget": budget._HAS_A_BUDGET}
    check(tmp_path, plain, "--shell=sh", AND_OR)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_the_keepers_unit(tmp_path):
    environment = 'Environment="TPUDECK_BUCKET=gs://lab/runs"'
    unit = tmp_path / "tpudeck-keeper.service"
    unit.write_text(vm.UNIT.format(user="ada", python=sys.executable, environment=environment))
    command = ["systemd-analyze", "verify", "--man=no", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "tpudeck" not in done.stderr, done.stderr
