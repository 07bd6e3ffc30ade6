"""An installer writes a unit, and systemctl treats it as systemd would."""

import asyncio
import json

import psutil
import pytest

from tests.emulator.user import is_running, lines_of
from tests.support.waiting import eventually

IDLE = "ready; exec sleep 600"
PRINT_SELF = """
import json, os, sys
with open("seen.part", "w") as file:
    print(json.dumps([sys.argv[1:], dict(os.environ)]), file=file)
os.replace("seen.part", "seen.json")
"""


def with_daemon(name):
    """A script whose child leaves the session, drops its environment and notes a SIGTERM."""
    child = f"trap 'echo TERM > {name}.child; exit' TERM; echo \\$\\$ > {name}.childpid"
    return f'(env -i setsid bash -c "{child}; sleep 600 & wait" &); {IDLE}'


async def test_a_unit_is_enabled_started_and_stopped_with_systemds_exit_codes(shell):
    assert await shell.status("sudo systemctl start web") == 5
    assert await shell.status("systemctl status web") == 4
    pid = await shell.service("web", IDLE, start="enable --now")
    assert await shell.output("systemctl is-active web; systemctl is-enabled web.service") == (
        "active\nenabled"
    )
    assert f"Main PID: {pid}" in await shell.output("systemctl status --no-pager web")

    await shell.output("sudo systemctl start web")
    assert await shell.show("web", "MainPID") == str(pid)
    assert "authentication required" in (await shell.run("systemctl stop web")).stderr

    await shell.output("sudo systemctl disable --now web")
    assert not is_running(pid)
    assert await shell.status("systemctl is-active --quiet web") == 3
    assert await shell.status("systemctl is-enabled web") == 1


async def test_the_command_line_and_environment_follow_systemds_syntax(shell):
    home = await shell.home()
    (home / "print self.py").write_text(PRINT_SELF)
    variables = '# a comment\nPAIR=one two\nQUOTED="a \\"b\\" $c"\nWINNER=\'file\'\n'
    await shell.output("sudo tee /etc/default/syntax", input=variables)
    await shell.write_unit(
        "syntax",
        f"""
        [Service]
        Type=exec
        User=ada
        WorkingDirectory={home}
        Environment="SPACED=x y" WINNER=unit
        EnvironmentFile=/etc/default/syntax
        EnvironmentFile=-/etc/default/absent
        ExecStart=/usr/bin/python3 "{home}/print self.py" 'it is' 100%% $$HOME \\
            # a comment inside a continued line
            $PAIR ${{PAIR}} tab\\there %n
        """,
    )
    await shell.output("sudo systemctl start syntax")
    arguments, env = json.loads((await lines_of(home / "seen.json"))[0])
    assert arguments == [
        *("it is", "100%", "$HOME", "one", "two", "one two", "tab\there", "syntax.service")
    ]
    expected = {"SPACED": "x y", "WINNER": "file", "QUOTED": 'a "b" $c', "HOME": str(home)}
    assert {name: env[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "settings", "start_status", "reason"),
    [
        ("no-program", "ExecStart=/no/such/program", 0, "Failed to execute"),
        ("no-program-exec", "Type=exec\nExecStart=/no/such/program", 1, "Failed to execute"),
        ("no-user", "User=nobody-here\nExecStart=/bin/true", 0, "no user nobody-here"),
        ("no-file", "EnvironmentFile=/etc/absent\nExecStart=/bin/true", 1, "Failed to load"),
        ("relative", "ExecStart=bin/true", 1, "absolute path"),
        ("forking", "Type=forking\nExecStart=/bin/true", 1, "not emulated"),
    ],
)
async def test_a_broken_unit_fails_and_status_says_why(shell, name, settings, start_status, reason):
    await shell.write_unit(name, f"[Service]\n{settings}\n")
    assert await shell.status(f"sudo systemctl start {name}") == start_status
    status = await shell.run(f"systemctl status {name}")
    assert status.exit_status == 3
    assert reason in status.stdout


async def test_a_running_units_new_file_counts_only_after_daemon_reload(shell):
    await shell.service("edited", IDLE)
    await shell.write_unit("edited", "[Unit]\nDescription=New\n[Service]\nExecStart=sleep 600\n")
    assert await shell.show("edited", "Description") == "edited.service"
    await shell.output("sudo systemctl daemon-reload")
    assert await shell.show("edited", "Description") == "New"


async def test_on_failure_restarts_after_sigkill_but_not_after_sigterm(shell):
    await shell.service("phoenix", IDLE, "Restart=on-failure", "RestartSec=10ms")
    await shell.output("sudo systemctl kill -s KILL phoenix")
    await lines_of(await shell.home() / "phoenix.pids", at_least=2)
    assert await shell.show("phoenix", "NRestarts") == "1"
    await shell.output("sudo systemctl kill phoenix")
    await shell.reaches("phoenix", "inactive")


async def test_a_crash_loop_hits_the_start_limit_which_binds_manual_starts_too(shell):
    limit = "StartLimitIntervalSec=10min"
    await shell.service("loop", "ready; exit 1", "Restart=always", "RestartSec=0", unit=limit)
    await shell.reaches("loop", "failed")
    assert len(await lines_of(await shell.home() / "loop.pids")) == 5
    assert "too often" in (await shell.run("sudo systemctl start loop")).stderr
    assert await shell.status("sudo systemctl reset-failed loop && sudo systemctl start loop") == 0


async def test_an_interval_of_zero_lifts_the_start_limit(shell):
    await shell.service("eager", IDLE, unit="StartLimitIntervalSec=0")
    assert await shell.status("set -e; for _ in {1..8}; do sudo systemctl restart eager; done") == 0


@pytest.mark.parametrize("ending", ["stop", "kill --kill-whom=main"])
@pytest.mark.parametrize(
    ("mode", "fate"), [("control-group", "TERM"), ("mixed", "KILL"), ("process", "spared")]
)
async def test_the_kill_mode_decides_the_fate_of_a_daemonised_child(shell, mode, fate, ending):
    name, home = f"{mode}-{ending[:4]}", await shell.home()
    await shell.service(name, with_daemon(name), f"KillMode={mode}")
    child = int((await lines_of(home / f"{name}.childpid"))[0])
    # A child forked at the very moment of the signal escapes it, under systemd too.
    await eventually(lambda: has_children(child), "the child to settle")
    await shell.output(f"sudo systemctl {ending} {name}")
    await shell.reaches(name, "inactive")
    ended_by = "TERM" if (home / f"{name}.child").exists() else "KILL"
    assert ("spared" if is_running(child) else ended_by) == fate


def has_children(pid):
    return [child for child in psutil.Process(pid).children() if child.name() == "sleep"]


async def test_a_unit_that_ignores_sigterm_is_killed_after_its_stop_timeout(shell):
    pid = await shell.service("deaf", f"trap '' TERM; {IDLE}", "TimeoutStopSec=300ms")
    await shell.output("sudo systemctl stop deaf")
    assert not is_running(pid)
    assert await shell.show("deaf", "Result") == "timeout"


async def test_starting_a_unit_that_is_still_stopping_waits_and_then_starts_it(shell):
    home = await shell.home()
    script = "trap 'until [ -e saved ]; do sleep 0.02; done; exit' TERM; ready; sleep 600 & wait"
    first = await shell.service("saver", script, "KillMode=mixed")
    await shell.output("sudo systemctl stop --no-block saver")
    start = asyncio.ensure_future(shell.output("sudo systemctl start saver"))
    await shell.reaches("saver", "deactivating")
    assert is_running(first)
    assert not start.done()
    (home / "saved").touch()
    await start
    assert not is_running(first)
    assert await shell.show("saver", "ActiveState") == "active"


async def test_a_unit_started_from_inside_another_outlives_it(shell):
    await shell.write_unit("runner", "[Service]\nExecStart=/bin/sleep 600\n")
    await shell.service("agent", f"sudo -n systemctl start runner; {IDLE}")
    await shell.output("sudo systemctl stop agent")
    assert await shell.show("runner", "ActiveState") == "active"
    assert is_running(int(await shell.show("runner", "MainPID")))
