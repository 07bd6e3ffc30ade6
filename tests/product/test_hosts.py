"""Commands on workers, stopping and starting, several projects, and read-only mode."""

import subprocess
import sys

import pytest

from tests.support import foreign
from tests.support.lab import STEPPER, ZONE
from tpudeck import Conflict, Fleet, RunSpec, SliceSpec


def test_one_command_on_all_workers_groups_equal_answers(lab):
    lab.up("box", "v4-32")
    lab("ssh", "box", "touch odd", "-w", "2")
    script = r"test -e odd && { echo 'no \e[2Jspace' >&2; exit 3; }; echo fine".replace(
        "echo 'no", "printf 'no"
    )
    done = lab("ssh", "box", script, "-w", "all", expect=1)
    assert done.stdout == "✓ workers 0-1,3 (3): exit 0\nfine\n✕ worker 2: exit 3\nno space\n"

    [answer] = lab.json("ssh", "box", "head -c 2000000 /dev/zero | tr '\\0' x", "-w", "1,3")
    assert (answer["workers"], len(answer["output"])) == ([1, 3], 1 << 20)
    assert "first 1 MiB" in answer["error"]
    assert (
        "may still be running"
        in lab("ssh", "box", "sleep 60", "-w", "0-1", "--timeout", "1s", expect=1).stdout
    )
    assert "Its last is 3" in lab("ssh", "box", "true", "-w", "4", expect=2).stderr
    assert "Give a COMMAND" in lab("ssh", "box", "-w", "all", expect=2).stderr

    command = [sys.executable, "-m", "tpudeck_tui", "ssh", "box", "tac; exit 7"]
    piped = subprocess.run(command, input=b"a\n\xff\n", capture_output=True)
    assert (piped.returncode, piped.stdout) == (7, b"\xff\na\n")


def test_a_stopped_slice_is_not_billed_and_its_run_goes_on_when_it_starts(lab):
    lab.up("spotty", "v4-8")
    assert "neither spot nor queued" in lab("stop", "spotty", "-y", expect=1).stderr
    lab.up("box", "v4-8", "--on-demand")
    assert "must be stopped" in lab("start", "box", expect=1).stderr
    lab("run", "box", STEPPER)
    assert "Add --yes" in lab("stop", "box", expect=1).stderr
    lab("stop", "box", "-y")
    status = lab.json("status", "box")
    assert (status["state"], status["billing"], status["run"]["state"]) == (
        "stopped",
        False,
        "waiting",
    )
    lab("start", "box")
    lab.status_when(lambda run: (run["state"], run["attempt"]) == ("running", 2), "attempt 2")


async def test_several_projects_are_listed_together_and_a_name_means_the_first(lab, fleet):
    lab.emulator.add_project("second")
    await foreign.slice_of_theirs(fleet, "box", "v4-8", project="second")
    await fleet.up(SliceSpec("mine", "v4-8", (ZONE,)))
    (fleet.settings.home / "settings.toml").write_text('projects = ["second", "forbidden"]')
    listed = [(each["project"], each["name"]) for each in lab.json("list")]
    assert listed == [("emulated-project", "mine"), ("second", "box")]
    assert "Could not list the TPUs of forbidden" in lab("list").stderr
    assert "add --project second" in lab("down", "box", "-y", expect=1).stderr
    assert (
        "Give one"
        in lab("down", "box", "-y", "--project", "emulated-project,second", expect=2).stderr
    )

    async with Fleet() as both:
        await both.down((await both.snapshot()).slices[1])
    assert [each["name"] for each in lab.json("list", "--project", "second,emulated-project")] == [
        "mine"
    ]


async def test_read_only_refuses_every_change(lab, fleet):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), "on-demand"))
    await fleet.run("box", RunSpec(STEPPER))
    sent = [lab.requests(method) for method in ("POST", "PATCH", "DELETE")]
    async with Fleet(read_only=True) as looker:
        changes = [
            looker.up(SliceSpec("new", "v4-8", (ZONE,))),
            looker.run("box", RunSpec("true"), replace=True),
            looker.hosts.execute("box", "true"),
            looker.hosts.shell("box"),
            looker.keeper.serve(),
            *(
                getattr(looker, verb)("box")
                for verb in ("attach", "restart", "kill", "recreate", "down", "stop", "start")
            ),
        ]
        for change in changes:
            with pytest.raises(Conflict, match="--read-only"):
                await change
        run = (await looker.status("box")).run
    assert "--read-only" in lab("--read-only", "down", "box", "-y", expect=1).stderr
    assert (run.state, run.attempt) == ("running", 1)
    assert sent == [lab.requests(method) for method in ("POST", "PATCH", "DELETE")]
