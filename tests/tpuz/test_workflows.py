"""What one launch takes from the last, and what a workflow leaves behind."""

import asyncio
import re
import signal
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support.lab import ZONE
from tpudeck import InvalidInput, NotFound, RunSpec, SliceSpec, environment
from tpudeck.model.progress import quiet
from tpudeck.workflows import training

BUCKET = "gs://emulated-bucket"
LEADS = r"127\.0\.0\.1:(\d+) leads"
BOX = SliceSpec("box", "v4-8", (ZONE,))


async def test_watch_resumes_as_this_machines_last_real_launch_did(fleet):
    await fleet.up(BOX)
    await fleet.project.buckets.write(f"{BUCKET}/box/7/commit_success.txt", b"")
    first = RunSpec("true", checkpoints=f"{BUCKET}/box", resume_flag="step=")
    for spec in first, RunSpec("true", debugging=True):
        await fleet.wait(await fleet.run("box", spec, replace=True))
    assert await fleet.last_launch("box") == first

    await training.watch(fleet, "box", "echo got $TPUDECK_RESUME_STEP | cat", 1, quiet)
    assert "got 7" in [line.text async for batch in fleet.logs("box") for line in batch]

    runs = fleet._services.runs
    for record in await runs.all():
        await runs.update(record.id, lambda r: replace(r, launched_from="elsewhere"))
    with pytest.raises(InvalidInput, match="from here"):
        await fleet.last_launch("box")


async def test_an_interrupted_setup_and_a_scale_say_what_is_left_to_do(fleet, monkeypatch):
    async def interrupted(*_, **__):
        raise asyncio.CancelledError

    monkeypatch.setattr(environment, "setup", interrupted)
    said = []
    with pytest.raises(asyncio.CancelledError):
        await training.run_once(fleet, BOX, RunSpec("true"), said.append)
    assert "billed until `tpudeck down box`" in said[-1]
    await fleet.scale("box", "v4-16", said.append)
    assert "`tpudeck setup box`" in said[-1]


@pytest.mark.parametrize("bucket", [None, BUCKET])
async def test_run_once_says_where_a_clash_has_put_its_files(fleet, tmp_path, bucket):
    (folder := tmp_path / "got").mkdir()
    (folder / "model").write_text("older")
    spec = RunSpec("echo newer > model", setup="true", collect=("model",), collect_to=str(folder))
    said = []
    await training.run_once(fleet, BOX, replace(spec, bucket=bucket), said.append)
    (aside,) = set(folder.iterdir()) - {folder / "model"}
    assert f" {aside}, since {folder} has others of the same names" in said[-1]
    assert ((folder / "model").read_text(), (aside / "model").read_text()) == ("older", "newer\n")


async def test_run_once_brings_its_files_here_from_the_bucket(fleet, tmp_path):
    spec = RunSpec("echo weights > model", setup="true", bucket=BUCKET, collect=("model",))
    await training.run_once(fleet, BOX, replace(spec, collect_to=str(tmp_path / "got")), quiet)
    assert (tmp_path / "got/model").read_text() == "weights\n"


async def test_a_script_tunnels_until_ctrl_c_and_exits_quietly_holding_its_tpu(fleet):
    address = (await fleet.up(BOX)).slice.endpoints[0].internal
    with socket.create_server((address, 0)) as server:
        server.settimeout(60)
        script = (
            "import tpudeck;"
            f"tpu = tpudeck.TPU('box', zone={ZONE!r}); tpu.tunnel({server.getsockname()[1]}, 0);"
            "print('closed')"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", script], **pipes) as user:
            try:
                port = next(x[1] for line in user.stdout if (x := re.match(LEADS, line)))
                with socket.create_connection(("127.0.0.1", port)) as near:
                    with server.accept()[0] as far:
                        far.sendall(b"!")
                    assert near.recv(1) == b"!"
            finally:
                user.send_signal(signal.SIGINT)
            assert (user.communicate(), user.returncode) == (("closed\n", ""), 0)


async def test_a_secret_that_does_not_exist_costs_neither_a_slice_nor_the_live_run(lab, fleet):
    await fleet.project.secrets.create("HF_TOKEN", "a value")
    mistyped, said = RunSpec("true", secrets=("hf_tokn",)), []
    with pytest.raises(NotFound, match=r"Did you mean HF_TOKEN\?"):
        await training.train(fleet, BOX, mistyped, said.append)
    assert not said

    await fleet.up(BOX)
    live = (await fleet.run("box", RunSpec("sleep 600"))).run
    value = "hf_" + "s3cr3t" * 5
    with pytest.raises(NotFound, match="never its value") as refusal:
        await fleet.run("box", RunSpec("true", secrets=(f"HF_TOKEN={value}",)), replace=True)
    assert "s3cr3t" not in str(refusal.value)
    after = (await fleet.status("box", prices=False)).run
    assert (after.id, after.state) == (live.id, "running")

    lab.emulator.deny("secretmanager.secrets.get")
    await fleet.project.secrets.require(["for-the-hosts-alone"])


def test_train_takes_a_slice_as_it_is_and_the_flags_that_it_advises(lab):
    lab("up", "box", "-a", "v5e-4", "--zone", "us-west4-a", "--on-demand")
    said = lab("train", "box", "true", "--setup", "true", "--budget", "5", "--no-teardown").stderr
    assert "Budget      $5.00" in said and "succeeded" in said
