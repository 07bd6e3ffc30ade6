"""The trainer as a user runs it: real processes, real signals, real checkpoints."""

import re
import signal
import socket

import psutil
import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # each start loads JAX and compiles

# Slow enough that a run cannot finish before the test interrupts it.
PACED = "min_step_seconds=0.3"


def complete_steps(trainer):
    return sorted(int(path.name) for path in trainer.checkpoints.iterdir() if path.name.isdigit())


def unfinished_saves(trainer):
    return list(trainer.checkpoints.glob("*.orbax-checkpoint-tmp*"))


def freeze_during_a_save(trainer):
    process = psutil.Process(trainer.process.pid)

    def caught():
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED, "the trainer to freeze")
        if unfinished_saves(trainer):
            return True
        process.resume()
        return False

    until(caught, "a save in progress")


def test_a_run_that_is_stopped_and_killed_ends_as_an_uninterrupted_one_does(launch):
    uninterrupted = launch("run_name=other", "checkpoint_period=1000")

    stopped = launch(PACED, "checkpoint_period=1000")
    stopped.says("step 2 |")
    stopped.process.terminate()
    stopped.exits(143)
    last = max(stopped.losses)
    assert stopped.log.endswith(f"saved step {last}\n")
    assert complete_steps(stopped) == [last]
    assert min(map(float, re.findall(r"dt (\S+)s", stopped.log))) >= 0.3

    killed = launch("checkpoint_period=1")
    killed.says("saved step")
    assert killed.log.startswith(f"resumed from step {last}\nstep {last + 1} |")
    freeze_during_a_save(killed)
    killed.process.kill()
    killed.exits(-signal.SIGKILL)
    newest = complete_steps(killed)[-1]

    resumed = launch("checkpoint_period=50", "max_num_checkpoints_to_keep=2")
    resumed.exits(0)
    assert resumed.log.startswith(f"resumed from step {newest}\n")
    assert complete_steps(resumed) == [150, 200]
    assert not unfinished_saves(resumed)

    uninterrupted.exits(0)
    ending = uninterrupted.log.splitlines()[-1]
    assert re.fullmatch(r"finished step 200 \| digest [0-9a-f]{16}", ending)
    assert resumed.log.splitlines()[-1] == ending
    assert stopped.losses | killed.losses | resumed.losses == uninterrupted.losses
    losses = list(uninterrupted.losses.values())
    assert max(losses[-10:]) < losses[0] - 1

    again, resized = launch(), launch("base_mlp_dim=32")
    again.exits(0)
    assert again.log == f"resumed from step 200\n{ending}\n"
    resized.exits(1)
    assert "change them back or use a new run_name" in resized.errors


def test_sigterm_to_one_worker_saves_and_stops_both(launch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gang = {"TPUDECK_COORDINATOR": f"127.0.0.1:{port}", "TPUDECK_WORKERS": "2"}
    leader, follower = (launch(PACED, TPUDECK_WORKER=worker, **gang) for worker in "01")
    follower.says("step 2 |")
    sockets = psutil.Process(leader.process.pid).net_connections()
    bound = {s.laddr.ip for s in sockets if s.laddr.port == port and s.status == psutil.CONN_LISTEN}
    assert {address.removeprefix("::ffff:") for address in bound} == {"127.0.0.1"}

    follower.process.terminate()

    for worker in (leader, follower):
        worker.exits(143)
        assert worker.log.endswith(f"saved step {max(leader.losses)}\n")
    assert leader.losses == follower.losses


def test_sigterm_while_jax_loads_simply_ends_the_process(launch):
    waiting = launch(TPUDECK_COORDINATOR="127.0.0.1:9", TPUDECK_WORKER="1", TPUDECK_WORKERS="2")
    process = psutil.Process(waiting.process.pid)
    until(lambda: any("jaxlib" in part.path for part in process.memory_maps()), "JAX to load")

    waiting.process.terminate()

    waiting.exits(-signal.SIGTERM)
    assert waiting.log == ""


def test_a_diverged_run_fails_without_saving_its_weights(launch, tmp_path):
    (tmp_path / "book.txt").write_text("the quick brown fox jumps over the lazy dog\n")
    trainer = launch("dataset_type=text", "dataset_path=book.txt", "learning_rate=1e30")

    trainer.exits(1)

    assert 1 in trainer.losses
    assert "Try a lower learning_rate" in trainer.errors
    assert complete_steps(trainer) == []
