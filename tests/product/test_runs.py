"""Launching, following and steering runs from the shell."""

import psutil
import pytest

from tests.support.lab import STEPPER
from tests.support.waiting import until


def texts(lines, stream="stdout"):
    return [line["text"] for line in lines if line["stream"] == stream]


def pids(status):
    return [worker["pid"] for worker in status["workers"]]


def test_a_command_runs_on_every_worker_in_the_synced_folder_after_its_setup(lab, tmp_path):
    (code := tmp_path / "my code").mkdir()
    (code / "go.sh").write_text(
        "echo $TPUDECK_RUN $TPUDECK_WORKER/$TPUDECK_WORKERS $TPUDECK_COORDINATOR $(<made) $A\n"
        "echo complaint >&2\n"
    )
    (code / "go.sh").chmod(0o755)
    lab.up("box", "v4-16", "--internal-ips")
    started = lab(
        "run", "box", "./go.sh", "--sync", code, "--setup", "tee made <<<ok", "--env", "A=b=c"
    )
    assert "$7.73/h until `tpudeck down box`" in started.stderr
    lab("wait", "box")

    status, lines = lab.json("status", "box"), lab.logs()
    leader = status["workers"][0]["address"]
    name = status["run"]["name"]
    assert f"The new run is called {name}." in started.stderr
    assert sorted(texts(lines)) == [f"{name} {w}/2 {leader}:8482 ok b=c" for w in (0, 1)]
    assert texts(lines, "stderr") == ["complaint"] * 2
    assert texts(lines, "setup") == ["ok"] * 2
    assert set(lines[0]) == {"time", "worker", "attempt", "stream", "text"}
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert {line["worker"] for line in lab.logs("box", "-w", 1)} == {1}
    assert len(lab("logs", "box", "-n", 3).stdout.splitlines()) == 3
    assert "no worker 2" in lab("logs", "box", "-w", 2, expect=2).stderr

    (code / "go.sh").write_text("echo edited $A\n")
    assert lab("run", "box", "--follow").stdout.count("edited b=c") == 2


def test_when_one_worker_fails_all_restart_together_with_nothing_local_running(lab):
    lab.up()
    command = (
        'echo $$ > "$BUCKET_MOUNT/$TPUDECK_ATTEMPT.$TPUDECK_WORKER";'
        " if [ $TPUDECK_ATTEMPT.$TPUDECK_WORKER = 1.1 ]; then"
        '   until [ -e "$BUCKET_MOUNT/crash" ]; do sleep 0.05; done; exit 7; fi; sleep 600'
    )
    lab("run", "box", command, "--no-recover")
    lab("keeper", "stop")
    survivor = psutil.Process(lab.json("status", "box")["workers"][0]["pid"])
    (lab.bucket / "crash").touch()
    until(lambda: len(list(lab.bucket.glob("2.*"))) == 2, "attempt 2 on both workers")
    assert not survivor.is_running()
    assert "worker 1 exited with status 7" in lab.json("status", "box")["run"]["reason"]


def test_a_command_that_keeps_failing_is_given_up_after_its_retries(lab):
    lab.up("box", "v4-8")
    lab("run", "box", "exit 3", "--retries", 1)
    run = lab.json("wait", "box", expect=1)
    assert (run["state"], run["attempt"]) == ("failed", 2)
    assert "status 3" in run["reason"]


def test_a_failed_setup_starts_the_command_nowhere_and_shows_its_output(lab):
    lab.up()
    setup = "if [ $TPUDECK_WORKER = 1 ]; then echo no such package; exit 1; fi"
    refused = lab("run", "box", 'touch "$BUCKET_MOUNT/ran"', "--setup", setup, expect=1)
    assert "on worker 1: Setup: It exited with status 1" in refused.stderr
    assert "no such package" in refused.stderr
    assert not (lab.bucket / "ran").exists()


def test_a_live_run_is_replaced_restarted_or_killed_only_when_asked(lab):
    lab.up()
    lab("run", "box", STEPPER)
    first = pids(lab.json("status", "box"))
    assert "--replace" in lab("run", "box", "sleep 600", expect=1).stderr
    for verb in ("restart", "kill", "down"):
        assert "--yes" in lab(verb, "box", expect=1).stderr
    assert pids(lab.json("status", "box")) == first

    lab("restart", "box", "--yes")
    restarted = lab.json("status", "box")
    assert restarted["run"]["attempt"] == 2
    lab("run", "box", "sleep 600", "--replace")
    replaced = lab.json("status", "box")
    assert (replaced["run"]["attempt"], replaced["run"]["command"]) == (1, "sleep 600")
    lab("kill", "box", "--yes")

    assert not any(map(psutil.pid_exists, first + pids(restarted) + pids(replaced)))
    assert lab.json("wait", "box", expect=1)["state"] == "stopped"
    lab("restart", "box", "--yes")
    assert lab.json("status", "box")["run"]["state"] == "running"


def test_on_a_notice_every_worker_may_finish_saving_though_bash_dies_first(lab):
    lab.up()
    saver = (
        "import os, pathlib, signal, sys, time\n"
        "worker = os.environ['TPUDECK_WORKER']\n"
        "def save(*_):\n"
        "    time.sleep(4 * int(worker))\n"
        "    pathlib.Path(os.environ['BUCKET_MOUNT'], 'saved' + worker).touch()\n"
        "    sys.exit(0)\n"
        "signal.signal(signal.SIGTERM, save)\n"
        "print('armed')\n"
        "time.sleep(600)\n"
    )
    lab("run", "box", 'python -c "$SAVER"; true', "--env", f"SAVER={saver}", "--no-recover")
    until(lambda: texts(lab.logs()).count("armed") == 2, "both handlers")
    lab.emulator.preempt("box")
    assert lab.json("wait", "box", expect=1)["attempt"] == 1
    assert sorted(path.name for path in lab.bucket.iterdir()) == ["saved0", "saved1"]


def test_a_flood_of_odd_output_arrives_whole_and_inert_and_outlives_the_slice(lab):
    lab.up("box", "v4-8")
    odd = r"printf '\033]0;title\007\033[31mred\033[0m \377 [bold]x\n10%%\r100%%\n'"
    lab("run", "box", f"{odd}; seq 50000")
    lab("wait", "box")
    lab("down", "box", "--yes")
    assert texts(lab.logs())[2:] == [str(number) for number in range(1, 50001)]
    shown = lab("logs", "box", "--all").stdout.splitlines()
    assert [line.partition("| ")[2] for line in shown[1:3]] == ["red \ufffd [bold]x", "100%"]


@pytest.mark.demo_fleet
def test_a_slice_made_by_others_gets_our_key_at_the_first_run_and_no_recovery(lab):
    lab.json("status", "reward-model")
    assert lab.requests("PATCH") == []
    lab("run", "reward-model", "echo hello", "--follow")
    assert len(lab.requests("PATCH")) == 1
    assert lab.json("status", "reward-model")["run"]["recover"] is False


def test_a_run_file_is_launched_with_its_overrides_and_a_file_of_variables(lab, tmp_path):
    (tmp_path / "run.toml").write_text('command = "echo $A $B"\n[arguments]\nsteps = 1\n')
    (tmp_path / "vars").write_text("A=file\nB=file\n")
    lab.up("box", "v4-8")
    flags = "--env-file", tmp_path / "vars", "--env", "B=flag", "--follow"
    ran = lab("run", "box", "-f", tmp_path / "run.toml", "steps=5", *flags)
    assert "file flag steps=5" in ran.stdout
