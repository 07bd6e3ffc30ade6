"""A slice goes when its run has ended or nobody uses it, and not before its results are safe."""

import asyncio
import json
import time

import pytest

from tests.emulator.user import User
from tests.guards.conftest import BUCKET
from tests.support.waiting import eventually
from tpudeck import CrossRegion, RunSpec, SliceSpec
from tpudeck_tui.messages import confirmations

WRITER = (
    'until [ -e "$BUCKET_MOUNT/go" ]; do sleep 0.1; done;'
    ' mkdir -p out; echo "w$TPUDECK_WORKER" > "out/the result"; echo done'
)


async def test_with_a_bucket_the_hosts_save_logs_and_files_and_tear_down_by_themselves(box):
    await box.up(bucket=BUCKET)
    await box.launch(WRITER, teardown=True, collect=("out",), bucket=BUCKET)
    (box.bucket / "go").touch()
    await box.goes()

    run = await box.fleet.wait("box")
    assert run.state == "succeeded"
    assert (await box.texts()).count("done") == 2
    name = f"{run.collected_in.removeprefix(BUCKET + '/')}/worker-1/out/the result"
    objects = User(box.lab.emulator).discover("storage").objects()
    assert objects.get_media(bucket="emulated-bucket", object=name).execute() == b"w1\n"


async def test_with_no_bucket_the_slice_waits_for_the_keeper_to_fetch_the_files(box, tmp_path):
    await box.up()
    await box.launch(WRITER, teardown=True, collect=("out/*",), collect_to=str(tmp_path / "got"))
    (box.bucket / "go").touch()
    assert (await box.fleet.wait("box")).state == "succeeded"
    assert not box.lab.requests("DELETE")

    await box.fleet.keeper.start()
    await box.goes()
    assert (tmp_path / "got/worker-1/the result").read_text() == "w1\n"
    assert (await box.texts()).count("done") == 2


async def test_a_slip_in_a_collected_path_does_not_cost_the_results(box):
    await box.up("v4-8", bucket=BUCKET)
    await box.launch("touch result", teardown=True, collect=("reslut",), bucket=BUCKET)
    assert "no worker has reslut" in (await eventually(lambda: box.told("idle"), "a notice"))[0]
    assert not box.lab.requests("DELETE")


async def report_of(box, worker):
    slice = (await box.fleet.status("box", prices=False)).slice
    return (
        await (await (await box.fleet._services.workers()).agent(slice, worker)).status()
    ).report


async def test_chips_that_were_held_call_teardown_off_even_once_they_are_free(box):
    await box.up()  # with no startup script, which could restart an agent under the test
    await box.launch(
        f'touch "$BUCKET_MOUNT/on.$TPUDECK_WORKER"; {WRITER}', teardown=True, bucket=BUCKET
    )
    await eventually((box.bucket / "on.1").exists, "the trainer")
    with (box.disk(1) / "dev/accel2").open():
        (box.bucket / "go").touch()
        assert "chips of worker 1" in (await eventually(lambda: box.told("idle"), "a notice"))[0]
        box.process(1, "warden").suspend()
    box.process(1, "warden").kill()  # its successor knows only what is on disk

    async def is_free():
        standing = (await report_of(box, 1)).standing
        return standing.secured is not None and not standing.held and standing

    assert (await eventually(is_free, "the chips to be seen free")).reprieve
    assert (await report_of(box, 0)).standing.reprieve
    assert not box.lab.requests("DELETE")


async def test_a_kill_after_the_end_calls_teardown_off_and_a_clash_costs_no_file(box, tmp_path):
    (folder := tmp_path / "got").mkdir()
    (folder / "the result").write_text("mine")
    await box.up("v4-8")
    await box.launch(WRITER, teardown=True, collect=("out/*",), collect_to=str(folder))
    (box.bucket / "go").touch()
    await box.fleet.wait("box")
    view = await box.fleet.status("box", prices=False)
    run = await box.fleet.kill("box")
    assert run.state == "succeeded"
    assert "teardown is called off" in confirmations.killed(view, run)
    assert "kill" in (await eventually(lambda: box.told("idle"), "a notice"))[0]

    await box.fleet.keeper.start()
    aside = folder / f"{run.name}-{run.id}"
    assert str(aside) in (await eventually(lambda: box.told("collected"), "the files"))[0]
    assert (await box.fleet.wait("box")).collected_in == str(aside)
    assert [path.read_text() for path in sorted(folder.rglob("the result"))] == ["w0\n", "mine"]
    assert not box.lab.requests("DELETE")


async def test_an_idle_slice_goes_only_once_the_last_person_has_logged_out(box):
    await box.up()
    pool = (await box.fleet._services.workers()).ssh
    connection = await pool.connection((await box.fleet.status("box", prices=False)).slice, 1)
    shell = await connection.create_process("echo in; cat", term_type="xterm")
    await shell.stdout.readline()
    await box.fleet.attach("box", RunSpec("", idle_timeout=1))
    await box.fleet.keeper.stop()

    agent = await (await box.fleet._services.workers()).agent(
        (await box.fleet.status("box", prices=False)).slice, 0
    )

    async def leader_is_idle():
        return (await agent.status()).report.standing.idle

    await eventually(leader_is_idle, "worker 0 to find itself idle")
    await asyncio.sleep(6)  # one more of its looks, in which nothing may happen
    assert not box.lab.requests("DELETE")
    left = time.time()
    shell.close()
    assert (await box.goes())["time"] > left


async def test_a_bucket_outside_any_failover_zone_needs_consent_at_the_launch(box):
    buckets = User(box.lab.emulator).discover("storage").buckets()
    for name, location in {"near": "us-east5", "wide": "us"}.items():
        body = {"name": name, "location": location}
        buckets.insert(project="emulated-project", body=body).execute()
    await box.fleet.up(SliceSpec("box", "v6e-4", ("us-east5-b", "europe-west4-a")))
    with pytest.raises(CrossRegion) as refused:
        await box.fleet.run("box", RunSpec("echo gs://$B/x", env={"B": "near", "D": "gs://wide"}))
    assert refused.value.mismatches == [
        "gs://near is in us-east5, but box can fail over to europe-west4-a.",
        "gs://wide is in the multi-region US, but box is in us-east5-b and can fail over to"
        " europe-west4-a.",
    ]

    command = "run", "box", "echo gs://near gs://unseen --ckpt_dir ckpt", "--budget", "$1,000"
    assert "--cross-region" in box.lab(*command, expect=1).stderr
    said = box.lab(*command, "--cross-region").stderr
    assert "gs://unseen may be in another region" in said
    assert "ckpt is on each host's own disk" in said
    assert "Budget      $1,000.00" in said
    assert json.loads(box.lab("status", "box", "--json").stdout)["run"]["budget"]
