"""A command's status under real bash, and what its punctuation shows."""

import os
import signal
import subprocess

import pytest

from tpudeck_agent.runner import shell


def run(command, folder):
    done = subprocess.run(
        shell.arguments(command), cwd=folder, capture_output=True, text=True, timeout=60
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("command", "status", "printed"),
    [
        ("sh -c 'exit 3' | tee log", 3, ""),
        ("sh -c 'exit 3' 2>&1 | tee log && echo next", 3, ""),
        ("sh -c 'kill -9 $$' | tee log | cat", 137, ""),
        ("true | sh -c 'exit 4'", 4, ""),
        ("yes | head -n 1", 0, "y\n"),
        ("yes | head -n 1 && echo next", 0, "y\nnext\n"),
        ("set -eu; A=1 /usr/bin/env yes | cat | head -n 1; echo next", 0, "y\nnext\n"),
        ('last="$(seq 999999 | head -n 1)" && echo "$last"', 0, "1\n"),
        ("while true; do echo y; done | head -n 1 && echo next", 0, "y\nnext\n"),
        ("for n in 1 2; do seq 999999; done | head -n 1", 0, "1\n"),
        ("yes | sh -c 'exit 5'", 5, ""),
        # A SIGPIPE from anything but its own pipe is a crash.
        ("sh -c 'kill -PIPE $$' | tee log >/dev/null", 141, ""),
        ("sh -c 'kill -PIPE $$'; exit", 141, ""),
        ("sleep 60 & yes | sleep 0; kill $!; wait $!; echo $?", 0, "143\n"),
        (
            "trap 'test -e . && echo there' TERM; test -e . | cat; sh -c 'kill $PPID; exit 3'; :",
            0,
            "there\n",
        ),
        ("command -v seq | grep -c /; seq 1 | cat", 0, "1\n1\n"),
        ("case a in b|a) echo 'x | y';; esac", 0, "x | y\n"),
        ("cat <<END | head -n 1\nit's (a | b\nEND", 0, "it's (a | b\n"),
    ],
)
def test_the_status(tmp_path, command, status, printed):
    assert run(command, tmp_path) == (status, printed)


def test_a_command_with_no_pipe_outside_its_quotes_runs_as_it_was_typed():
    assert shell.prelude('echo "step 1 | loss 2" || true') == ""


def test_a_trainer_behind_tee_can_still_print_while_it_saves(tmp_path):
    trainer = "trap 'sleep 0.3; echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done"
    (tmp_path / "trainer").write_text(trainer)
    command = shell.arguments("bash trainer | tee log")
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=tmp_path, **options) as job:
        assert job.stdout.readline() == "ready\n"
        os.killpg(job.pid, signal.SIGTERM)
        assert job.stdout.read() == "saved\n"


@pytest.mark.parametrize(
    "command",
    [
        "nohup python train.py > log 2>&1 &",
        "python train.py &\n",
        "cd src && python train.py &> log & disown",
        "pip install x; (python train.py &); echo started",
        "python train.py > log & sleep 5; tail log  # to see that it runs",
        "for lr in 1 2; do python train.py --lr $lr & done",
        "tmux new-session -d -s train 'python train.py'",
        "tmux new -d -s train; tmux send-keys 'python train.py' Enter; tmux ls",
        "nohup python train.py > log & sleep 5; kill -0 $! && tpu-info",
        "screen -dmS train python train.py",
        "setsid -f python train.py",
        "docker run --rm -d image python train.py",
    ],
)
def test_what_ends_in_the_background(command):
    assert shell.ends_in_background(command)


@pytest.mark.parametrize(
    "command",
    [
        "python train.py 2>&1 | tee log",
        "python train.py &> log && cp log /mnt",
        "tensorboard --logdir . & python train.py; echo done",
        "python a.py & python b.py & wait",
        "python train.py > log & tail -f log --pid=$!",
        "python train.py & while ps -p $! > /dev/null; do sleep 5; done",
        "python train.py & while kill -0 $!; do sleep 5; done; echo over",
        "python train.py & while [ -e /proc/$! ]; do sleep 5; done",
        "tmux new -d -s t 'python train.py'; while tmux has-session -t t; do sleep 5; done",
        "python train.py --note 'a & b' --url http://host/?a=1\\&b=2  # not in the background &",
        "python train.py; echo $((6 & 3))",
        "python - <<'END'\nprint(6 & 3)\necho = 1 &\nEND",
        "docker run --rm image python train.py --data-dir d",
        "docker run --rm image python train.py -d data",
    ],
)
def test_what_does_not(command):
    assert not shell.ends_in_background(command)


def test_stages_are_programs_that_run_in_turn():
    assert shell.has_stages("python t.py pre && python t.py sft")
    assert shell.has_stages("for stage in a b; do python t.py $stage; done")
    assert not shell.has_stages("cd src && pip install . && python t.py 2>&1 | tee log")
