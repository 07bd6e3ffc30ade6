"""tpuz's getting-started guide, with only the import changed; and its commands."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.environment.conftest import wheels  # noqa: F401
from tests.support.lab import ZONE
from tests.support.waiting import until
from tpudeck import GCS, TPU, Conflict, HostError, InvalidInput, SecretManager

TRAIN = """
import json, os, pathlib, sys, time
import flaxchat
print("key", os.environ.get("WANDB_API_KEY"), "arguments", sys.argv[1:])
print("step 100 | loss 4.82 | dt 0.55s")
while pathlib.Path(os.environ["BUCKET_MOUNT"], "hold").exists():
    time.sleep(0.05)
pathlib.Path("model.pkl").write_text("weights")
pathlib.Path("results.json").write_text(json.dumps(len(os.environ.get("WANDB_API_KEY", ""))))
"""


@pytest.fixture
def project(wheels, lab, tmp_path, monkeypatch):  # noqa: F811
    """A folder to work in, and an index with what the hosts lack."""
    wheels.publish("flaxchat", "1.0")
    wheels.publish_uv()
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "train.py").write_text(TRAIN)
    monkeypatch.chdir(tmp_path)
    return tmp_path


async def test_the_guide_from_zero_to_training_inside_a_running_event_loop(project, lab, capsys):
    def printed():
        return capsys.readouterr().out

    TPU("test", accelerator="v4-8").preflight()
    assert "✓ project" in printed()
    assert "tpu-ubuntu2204-base" in TPU.list_runtimes(zone=ZONE)
    found = TPU.availability("v4-8", zone=ZONE)
    assert (found["available"], found["spot_rate"]) == (True, 3.864)

    tpu = TPU("my-first-tpu", accelerator="v4-8", zone=ZONE)
    assert tpu.up().slice.incarnation == tpu.up().slice.incarnation
    tpu.setup(extra_pip="flaxchat")
    assert tpu.verify()
    assert "worker 0: 1 device\n" in printed()

    (hold := lab.bucket / "hold").touch()
    tpu.run("python train.py", sync="./src")
    until(lambda: "loss 4.82" in tpu.logs(follow=False), "its first step")
    threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a notebook's, not asyncio's
    tpu.logs()
    signal.signal(signal.SIGINT, before)
    assert tpu.is_running()
    with pytest.raises(Conflict, match="replace=True"):
        tpu.run("python train.py")
    tpu.health_pretty()
    assert "running, attempt 1, step 100" in printed()
    hold.unlink()
    assert tpu.wait()
    assert not tpu.is_running()
    tpu.collect(["model.pkl", "results.json"], local_dir="./outputs")
    assert (project / "outputs" / "model.pkl").read_text() == "weights"

    secrets = SecretManager()
    secrets.create("WANDB_API_KEY", "your-key")
    secrets.grant_tpu_access_all()
    gcs = GCS("gs://emulated-bucket")
    for name in ("90/commit_success.txt", "200/commit_success.txt", "1000/partial"):
        gcs.write(f"checkpoints/run-01/{name}", b"")
    assert gcs.latest_step("run-01") == 200
    tpu.run_with_resume("python train.py", gcs=gcs, run_name="run-01", secrets=["WANDB_API_KEY"])
    assert tpu.wait()
    log = tpu.logs(follow=False)
    assert "['--resume-from-step=200']" in log
    assert "your-key" not in log

    def preempt_it_once():
        lab.status_when(lambda run: run["state"] == "running", "the run", "my-first-tpu")
        lab.emulator.preempt("my-first-tpu")
        hold.unlink()

    hold.touch()
    preempting = asyncio.get_running_loop().run_in_executor(None, preempt_it_once)
    assert tpu.watch("python train.py", max_retries=5)
    await preempting
    assert tpu.info().run.recoveries == 1
    assert tpu.ssh("cat workdir/results.json") == str(len("your-key"))

    tpu.down()
    assert tpu.info() is None
    assert 0 < tpu.cost_summary() < 1


def test_run_once_collects_notifies_and_leaves_nothing(project, lab, webhook):
    tpu = TPU("once", zone=ZONE)
    done = tpu.run_once(
        "echo weights > model.pkl",
        sync="./src",
        collect_files=["model.pkl"],
        gcs=GCS("emulated-bucket"),
        notify_url=webhook.url,
        setup="true",
    )
    assert done
    assert (project / "outputs" / "model.pkl").read_text() == "weights\n"
    assert any("succeeded" in notice["text"] for notice in webhook.received)
    assert lab.json("list") == []

    lab.up("taken", "v4-8")
    again = "run-once", "taken", "true", "--setup", "true", "--zone", ZONE
    assert "exists already" in lab(*again, expect=1).stderr
    lab("down", "taken", "-y")

    SecretManager().create("DENIED", "never granted")
    refused = "run-once", "again", "true", "--setup", "true", "--zone", ZONE, "--secret", "DENIED"
    assert "DENIED could not be read" in lab(*refused, expect=1).stderr
    until(lambda: lab.json("list") == [], "a slice that could not be used to go")


def test_tunnel_repl_debug_and_scale(project, wheels, lab):  # noqa: F811
    tpu = TPU("box", "V4-8", ZONE)
    address = tpu.up().slice.endpoints[0].internal
    with pytest.raises(HostError, match="exit 3"):
        tpu.ssh("exit 3")
    with pytest.raises(InvalidInput, match="Did you mean budget"):
        tpu.run("true", budgte=5)

    repl = [sys.executable, "-m", "tpudeck_tui", "repl", "box", "--setup", "export SIX=6"]
    typed = "import os; print(int(os.environ['SIX']) * 7)\n"
    assert "42" in subprocess.run(repl, input=typed, capture_output=True, text=True).stdout

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    debugging = subprocess.Popen(
        [*repl[:3], "debug", "box", "python -c 'print(6 * 7)'", "--port", str(port)]
    )
    try:
        with until(lambda: debugger_at(port), "debugpy to answer") as debugger:
            heard = b""
            while b"debugpy" not in heard:  # it is named in its second event
                more = debugger.recv(4096)
                assert more, heard
                heard += more
    finally:
        debugging.terminate()
        debugging.wait()
    assert tpu.info().run.command.count(f"--listen {address}:{port}") == 1

    assert "does not offer" in lab("scale", "box", "v6e-8", "-y", expect=2).stderr
    assert lab.requests("DELETE") == []
    lab("scale", "box", "v4-16", "-y")
    assert (lab.json("health", "box")["hosts"], len(tpu.ssh_all("true"))) == (2, 2)


def debugger_at(port):
    try:
        connection = socket.create_connection(("127.0.0.1", port), timeout=10)
        return connection if connection.recv(1, socket.MSG_PEEK) else connection.close()
    except OSError:
        return None


@pytest.mark.demo_fleet
def test_the_shell_completes_verbs_and_slice_names(lab):
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        env = os.environ | words | {"_TPUDECK_COMPLETE": "bash_complete"}
        said = subprocess.check_output([sys.executable, "-m", "tpudeck_tui"], env=env, text=True)
        return [line.partition(",")[2] for line in said.split()]

    assert "_TPUDECK_COMPLETE=bash_complete" in lab("completion", "bash").stdout
    assert completed("tpudeck down s") == []
    lab("list")
    assert completed("tpudeck down s") == ["scaling-laws", "sft-chat", "speech-asr"]
    assert completed("tpudeck bucket create sf") == ["sft-chat"]
    assert completed("tpudeck secret delete sf") == []
    assert completed("tpudeck dow") == ["down", "download"]
