"""The gang by itself, with real processes and nothing running on this machine."""

import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

from tests.faults.conftest import TOY
from tests.support.waiting import eventually
from tpudeck import HostError, RunFailed
from tpudeck.agents.watch import RunWatch
from tpudeck.hosts import bundle, workers


async def test_a_killed_trainer_is_blamed_and_all_start_again_from_the_checkpoint(box):
    view = await box.train(env={"PRINTER": "0"})
    survivor, victim = (psutil.Process(worker.pid) for worker in view.workers)
    victim.kill()
    why = (await box.resumes_as(2)).run.why
    assert not survivor.is_running()
    assert (why.kind, why.worker, why.action, why.attempt) == ("peer_lost", 1, "restart", 1)
    assert "SIGKILL" in why.summary


@pytest.mark.parametrize("worker", [0, 1])
async def test_a_reboot_costs_an_attempt_but_no_retry_and_exit_0_is_no_success(box, worker):
    await box.train(retries=0)
    box.lab.emulator.reboot("box", worker=worker)
    why = (await box.resumes_as(2)).run.why
    assert (why.kind, why.worker, why.summary) == ("preempted", worker, "Its host was restarted")
    assert len(list(box.bucket.glob("sigterm.1.*"))) == 2


async def test_agents_killed_or_upgraded_under_a_trainer_cost_no_attempt_and_no_line(
    box, monkeypatch
):
    before = await box.train()
    for worker in (0, 1):
        box.process(worker, "serve").kill()
    await box.when(lambda run: run.step > before.run.step + 30, "steps to be reported again")

    newer = bundle.Bundle("0123456789abcdef", bundle.bundle().data)
    monkeypatch.setattr(workers, "bundle", lambda: newer)
    hosts = await box.fleet._services.workers()
    for worker in (0, 1):
        assert (await hosts.equip(before.slice, worker, None, 30)).bundle == newer.digest
    seen = (await box.when(lambda run: run.step, "a step")).run.step
    after = await box.when(lambda run: run.step > seen + 5, "more steps")

    assert [worker.pid for worker in after.workers] == [worker.pid for worker in before.workers]
    for worker in (0, 1):
        steps = [int(text.split()[1]) for text in await box.texts(worker) if "| loss" in text]
        assert steps == list(range(1, max(len(steps), after.run.step - 1) + 1))
    box.do(1, "os._exit(1)")
    await box.resumes_as(2)


async def test_a_killed_runner_takes_its_trainer_along_and_the_gang_restarts(box):
    view = await box.train()
    trainer = psutil.Process(view.workers[1].pid)
    box.process(1, "run").kill()
    why = (await box.resumes_as(2)).run.why
    assert not trainer.is_running()
    assert (why.kind, why.worker) == ("peer_lost", 1)


async def test_a_crash_while_the_leader_is_away_is_handled_when_it_returns(box):
    await box.train()
    leader = box.process(0, "serve")
    leader.suspend()
    box.do(1, "os._exit(1)")
    away = await box.when(lambda run: run.why, "the leader to be missed")
    assert (away.run.why.worker, away.run.why.ongoing, away.run.attempt) == (0, True, 1)
    assert not list(box.bucket.glob("at.2.*"))
    leader.resume()
    assert (await box.resumes_as(2)).run.why.worker == 1


async def test_a_silent_agent_never_stops_a_stepping_trainer_but_blocks_the_next_attempt(box):
    await box.train(join_timeout=5)
    silent = box.process(1, "serve")
    silent.suspend()
    missed = await box.when(lambda run: run.why, "the agent to be missed")
    assert (missed.run.why.kind, missed.run.why.worker) == ("peer_lost", 1)
    assert (await box.when(lambda run: run.step > missed.run.step + 10, "steps")).run.attempt == 1

    box.do(0, "os._exit(1)")
    failed = (await box.when(lambda run: run.ended, "the gang to give up")).run
    assert (failed.state, failed.attempt) == ("failed", 1)
    assert (failed.why.worker, failed.why.action) == (1, "recreate")
    silent.resume()
    await eventually(lambda: box.process(1, "run") is None, "its trainer to be stopped at last")


async def test_a_blocked_port_fails_the_launch_with_the_fix_and_the_run_starts_once_it_opens(box):
    leader = (await box.fleet.status("box")).slice.endpoints[0].internal
    # Like a firewall that drops packets, it takes calls and never answers.
    with socket.create_server((leader, 8592)), pytest.raises(HostError) as refused:
        await box.launch()
    assert "gcloud compute firewall-rules create" in str(refused.value)
    assert "--allow=tcp:8592" in str(refused.value)
    await box.resumes_as(1)


@pytest.mark.parametrize(
    "hold", ["open('dev/accel2')", "fcntl.lockf(open_lock := open(LOCK, 'w'), fcntl.LOCK_EX)"]
)
async def test_a_foreign_holder_of_the_chips_is_named_left_alive_and_waited_for(box, hold):
    await box.train()
    lock = box.disk(1) / "tmp/libtpu_lockfile"
    code = f"import fcntl; LOCK = {str(lock)!r}; held = {hold}; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=box.disk(1), **pipes) as holder:
        holder.stdout.readline()
        lock.touch()
        box.do(0, "os._exit(1)")
        run = (await box.when(lambda run: run.why and run.why.ongoing, "the holder's name")).run
        assert (run.state, run.attempt) == ("waiting", 1)
        assert (run.why.kind, run.why.worker) == ("device_busy", 1)
        assert f"process {holder.pid} of" in run.why.summary
        assert holder.poll() is None
        assert lock.exists()
        holder.communicate(b"\n")
    await box.resumes_as(2)
    assert not lock.exists()


async def test_a_trainer_that_raised_but_never_exits_is_restarted(box):
    await box.train()
    box.do(1, "import atexit; atexit.register(load_batch); raise RuntimeError('bad shard')")
    why = (await box.resumes_as(2)).run.why
    assert (why.kind, why.worker) == ("user_error", 1)
    assert "RuntimeError: bad shard" in why.summary


async def test_a_failure_that_no_retry_can_cure_ends_the_run_at_once(box):
    await box.train()
    box.do(1, "import missing_module")
    run = await box.fleet.wait("box")
    assert (run.state, run.attempt) == ("failed", 1)
    assert (run.why.kind, run.why.worker, run.why.action) == ("user_error", 1, "stop")
    assert any("missing_module" in line for line in run.why.evidence)


async def test_progress_resets_the_crash_count_and_crashes_without_it_back_off(box):
    await box.train(retries=1)
    for attempt in (2, 3):
        box.do(1, "os._exit(1)")
        reached = (await box.resumes_as(attempt)).run.step
        await box.when(lambda run, goal=reached + 20: run.step > goal, "new ground")

    await box.fleet.kill("box")
    await box.launch("echo 'step 1 | loss 2.5'; sleep 0.5; exit 1", retries=3)
    run = await box.fleet.wait("box")
    assert (run.state, run.attempt, run.why.action) == ("failed", 4, "stop")
    history = [entry for entry in await box.fleet.history("box") if entry.run == run.id]
    starts, failures = ([e.time for e in history if e.kind == k] for k in ("started", "failed"))
    assert starts[3] - failures[2] >= 3


async def test_wait_has_the_verdict_even_if_a_follower_tells_of_the_end_first(box, monkeypatch):
    hear, loop = RunWatch._hear, asyncio.get_running_loop()

    def late(watch, worker, answer):
        order = getattr(answer, "order", None)
        delay = 2 if worker == 0 and order and order.phase == "failed" else 0
        loop.call_later(delay, hear, watch, worker, answer)

    monkeypatch.setattr(RunWatch, "_hear", late)
    command = "[ $TPUDECK_WORKER = 0 ] && sleep 2 && exit 1; trap '' TERM; sleep 60"
    await box.launch(command, retries=0, recover=False)
    run = await box.fleet.wait("box")
    assert (run.state, run.why and run.why.action) == ("failed", "stop")


async def test_a_mistake_in_the_setup_is_not_retried(box):
    with pytest.raises(RunFailed, match="No module named 'missing_module'"):
        await box.launch(TOY, setup="python -c 'import missing_module'")
    assert (await box.events()).count("failed") == 1
