"""Watching, and taking over from, training that tpudeck did not start."""

import re
import shlex
import shutil

import pytest

from tests.support import foreign
from tests.support.foreign import TRAIN
from tests.support.lab import STEPPER
from tests.support.waiting import eventually
from tpudeck import Conflict, RunSpec


async def texts(fleet, worker=0):
    return [line.text async for batch in fleet.logs("box", worker=worker) for line in batch]


async def logged(fleet, text):
    async def found():
        return any(text in line for line in await texts(fleet))

    await eventually(found, repr(text))


async def when(fleet, condition, what):
    async def met():
        view = await fleet.status("box")
        return view.run and condition(view) and view

    return await eventually(met, what, 90)


async def test_attaching_shows_health_and_logs_and_leaves_the_training_alone(lab, fleet):
    await foreign.slice_of_theirs(fleet)
    await foreign.start(fleet)
    await fleet.hosts.execute("box", """echo '{"duty_percent": 97}' > "$TPUDECK_EMULATOR_CHIPS" """)
    await fleet.hosts.execute(
        "box", """echo '{"duty_percent": [9, 9, 9, 5]}' > "$TPUDECK_EMULATOR_CHIPS" """, [1]
    )
    labels = (await fleet.status("box")).slice.labels
    assert "never signalled" in lab("attach", "box").stderr

    view = await when(fleet, lambda v: v.run.step and all(w.chips for w in v.workers), "its chips")
    assert (view.run.attached, view.run.state, view.owner) == (True, "running", "grace")
    assert view.slice.labels == labels
    assert [chip.duty_percent for chip in view.workers[1].chips] == [9, 9, 9, 5]
    assert {chip.hbm_total for chip in view.workers[0].chips} == {32 << 30}
    assert view.workers[0].holders[0].program == "bash -c"
    # Two free-running trainers can be a few steps apart for a moment, which is flagged first.
    await when(fleet, lambda v: v.attention and v.attention.text.startswith("w1 chips at 8%"), "w1")
    with pytest.raises(Conflict, match="did not start what runs"):
        await fleet.restart("box")

    steps = [int(m[1]) for text in await texts(fleet, 1) if (m := re.match(r"step (\d+)", text))]
    assert steps == list(range(1, len(steps) + 1))
    assert "Detached from box" in lab("kill", "box").stderr
    await fleet.attach("box")
    await when(fleet, lambda view: (view.run.step or 0) > steps[-1], "it to have gone on")

    foreign.end(lab, "exit 0")
    view = await when(fleet, lambda view: view.idle_since, "the chips to be free")
    assert (view.run.state, view.run.reason) == ("waiting", "no process holds the chips")
    assert not (lab.bucket / "signalled").exists()
    lab("run", "box", STEPPER)


@pytest.mark.parametrize(
    ("how", "note", "has_log"),
    [
        (f"nohup {TRAIN} 2>&1 | tee out.log > /dev/null 2>&1 &", "out.log, the output of", True),
        (f"tmux new-session -d {shlex.quote(TRAIN)}", "following tmux pane %0", True),
        (f"nohup {TRAIN} > /dev/null 2>&1 &", "its output goes to /dev/null", False),
    ],
    ids=["tee", "tmux", "nowhere"],
)
async def test_the_output_is_found_or_its_absence_explained(lab, fleet, how, note, has_log):
    if "tmux" in how and not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    await foreign.slice_of_theirs(fleet, accelerator="v4-8")
    await foreign.start(fleet, how)
    await fleet.attach("box")
    await logged(fleet, note)
    if has_log:
        await logged(fleet, "step 1 |")
        foreign.end(lab, "echo its last words")
        await logged(fleet, "its last words")
    else:
        await fleet.hosts.execute("box", "echo named by hand > 'my own.log'")
        lab("attach", "box", "--log", "~/my own.log")
        await logged(fleet, "named by hand")
    await fleet.kill("box")
    if "tmux" in how:
        [piped] = await fleet.hosts.execute("box", "tmux display -p '#{pane_pipe}'")
        assert piped.output == "0\n"
    assert not (lab.bucket / "signalled").exists()


async def test_a_command_takes_over_at_the_next_failure_and_not_before(lab, fleet, tmp_path):
    await foreign.slice_of_theirs(fleet)
    (code := tmp_path / "code").mkdir()
    (code / "train.sh").write_text(STEPPER.replace("2.5", "1.5"))
    flags = "--recover", "bash train.sh", "--sync", code, "--setup", 'touch "$BUCKET_MOUNT/set-up"'
    assert "Add --yes" in lab("attach", "box", *flags, expect=1).stderr
    assert "nothing to take over" in lab("attach", "box", *flags, "-y", expect=1).stderr
    await foreign.start(fleet)
    lab("attach", "box", *flags, "-y")
    await when(fleet, lambda view: view.run.loss == 2.5, "their steps")
    assert (await fleet.status("box")).owner == "grace"

    await fleet.hosts.execute("box", "sudo systemctl kill --signal=SIGKILL tpudeck-runner", [1])

    async def watches_again():
        return sum("train.log, the output of" in text for text in await texts(fleet, 1)) == 2

    await eventually(watches_again, "a second watcher")
    crash = "printf 'Traceback (most recent call last):\\nValueError: bad batch\\n'; exit 1"
    foreign.end(lab, f"[ -e ~/first ] && {{ {crash}; }}")
    await fleet.hosts.execute("box", "touch first", [1])
    await when(fleet, lambda view: view.run.why and view.run.why.kind == "device_busy", "a wait")
    assert not (lab.bucket / "set-up").exists()

    foreign.end(lab, "exit 1")
    view = await when(fleet, lambda view: view.run.loss == 1.5, "our steps")
    assert (view.run.attempt, view.run.attached) == (2, False)
    assert "bad batch" in view.run.why.summary
    assert (lab.bucket / "set-up").exists()
    assert not (lab.bucket / "signalled").exists()


async def test_a_command_takes_over_after_a_preemption(lab, fleet):
    await foreign.slice_of_theirs(fleet, accelerator="v4-8")
    await foreign.start(fleet)
    before = await fleet.attach("box", RunSpec(STEPPER.replace("2.5", "1.5")))
    lab.emulator.preempt("box")
    view = await when(fleet, lambda view: view.run.loss == 1.5, "our steps")
    assert view.slice.incarnation != before.slice.incarnation
    assert view.slice.labels["owner"] == "grace"


async def test_training_that_says_it_finished_is_not_taken_over(lab, fleet):
    await foreign.slice_of_theirs(fleet, accelerator="v4-8")
    await foreign.start(fleet)
    await fleet.attach("box", RunSpec('touch "$BUCKET_MOUNT/took-over"'))
    await logged(fleet, "step 1 |")
    foreign.end(lab, 'echo "step $i/$i | loss 2.5"; exit 0')
    assert (await fleet.wait("box")).state == "succeeded"
    assert not (lab.bucket / "took-over").exists()
