"""Workloads on a real API server, through the library."""

import asyncio
import socket
import time
from contextlib import aclosing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.kube import shapes
from tests.support.kube.controllers import NO_QUOTA
from tests.support.kube.kubelet import Unended
from tests.support.kube.server import JOBSETS
from tests.support.waiting import eventually
from tpudeck import Conflict, Fleet, InvalidInput, NotFound, RunSpec, SliceSpec
from tpudeck.cloud.gke import jobset_slices
from tpudeck.cloud.gke.client import Refused
from tpudeck.cloud.gke.provider import Gke
from tpudeck.cloud.gke.watch_cache import WatchCache

V5E = "tpu-v5-lite-podslice"
TRACEBACK = (
    "Traceback (most recent call last):",
    '  File "/app/train.py", line 7, in <module>',
    "ModuleNotFoundError: No module named 'tokamax'",
)


def step(number):
    return f"completed step: {number}, seconds: 1.0, Tokens/s/device: 900, loss: {9 - number / 100}"


async def lines_of(fleet, name, **options):
    return [line async for batch in fleet.logs(name, **options) for line in batch]


async def test_an_xpk_workload_from_its_queue_to_its_failure_and_beyond_its_deletion(kube, fleet):
    for _ in range(2):
        kube.add_pool(V5E, "4x4", 4, spot=True)
    kube.submit(shapes.xpk("llama", slices=2, max_restarts=1), queued=True)
    untouched = kube.config.read_bytes()

    (view,) = (await fleet.snapshot()).slices
    assert (view.slice.state, view.billing, view.run.state) == ("queued", False, "waiting")
    assert (view.slice.hardware, view.slice.hosts) == ("2xv5litepod-16", 8)
    assert NO_QUOTA in view.run.reason and NO_QUOTA in (await fleet.why("llama")).summary
    assert (view.slice.workload.tool, view.run.command) == ("xpk", "python3 train.py steps=100")
    with pytest.raises(Conflict, match="nothing to restart"):
        await fleet.restart("llama")

    kube.admit("llama")
    for worker, pod in enumerate(kube.pods("llama")):
        kube.print(pod, f"I am {worker}", step(1), step(2))
    view = await fleet.status("gke/llama")
    assert (view.slice.state, view.slice.pricing, view.run.state) == ("ready", "spot", "running")
    assert (view.run.step, view.run.loss, view.attention) == (2, 8.98, None)
    assert [(w.step, w.reachable) for w in view.workers] == [(2, True)] * 8
    assert view.workers[5].pod.startswith("llama-slice-job-1-1-")
    one_slice = await fleet.spend.quote(SliceSpec("x", "v5litepod-16", ("us-west4-a",)))
    assert view.usd_per_hour == 2 * one_slice[0].usd_per_hour == (await fleet.cost()).usd_per_hour
    assert (await lines_of(fleet, "llama", worker=5))[0].text == "I am 5"
    assert set(await fleet.describe("llama")) == {"jobset", "kueue_workload"}
    for refused in (
        fleet.kill("llama"),
        fleet.run("llama", RunSpec("ls")),
        fleet.scale("llama", "v6e-8"),
    ):
        with pytest.raises(Conflict, match=r"`tpudeck (down llama|workload create)`"):
            await refused

    with kube.paused():
        kube.exit(kube.pods("llama")[3], 143, preempted=True)
        assert (await fleet.status("llama")).run.state == "restarting"
    run = (await fleet.status("llama")).run
    assert (run.state, run.attempt, run.step) == (
        "restarting",
        2,
        2,
    )  # with no step yet
    assert (run.why.kind, run.why.worker, run.why.attempt) == ("preempted", 3, 1)

    waiting = asyncio.create_task(fleet.wait("llama"))
    pods = kube.pods("llama")
    kube.print(pods[0], step(3))
    assert (await fleet.status("llama")).run.state == "running"
    kube.print(pods[6], *TRACEBACK)
    kube.exit(pods[6], 1)
    assert (await waiting).state == "failed"
    (view,) = (await fleet.snapshot()).slices
    assert (view.slice.state, view.billing) == ("stopped", False)
    assert view.attention.text == "failed: user_error"

    await fleet.down(view)
    assert kube.jobset("llama") is None and not (await fleet.snapshot()).slices
    why = await fleet.why("llama")
    assert (why.kind, why.worker, why.attempt) == ("user_error", 6, 2) and "tokamax" in why.summary
    kept = [(line.attempt, line.text) for line in await lines_of(fleet, "llama", worker=6)]
    assert kept == [(1, "I am 6"), (1, step(1)), (1, step(2)), *((2, t) for t in TRACEBACK)]
    kinds = [entry.kind for entry in await fleet.history("llama")]
    assert sorted(kinds) == sorted(
        ["submitted", "started", "preempted", "started", "failed", "failed", "deleted"]
    )
    assert kube.config.read_bytes() == untouched


async def test_the_32_pods_of_a_gcluster_tpu7x_slice_are_followed_with_no_gap_or_repeat(
    kube, fleet, monkeypatch
):
    monkeypatch.setattr("tpudeck.cloud.gke.client._PAGE", 20)
    kube.add_pool("tpu7x", "4x4x8", 32)
    kube.submit(shapes.gcluster("ironwood"))
    view = await fleet.status("ironwood", prices=False)
    assert (view.slice.hardware, view.slice.hosts, view.slice.workload.tool) == (
        "tpu7x-256",
        32,
        "gcluster",
    )
    printed, seen = [], []

    def everyone_prints(attempt, steps, at=None):
        for worker, pod in enumerate(kube.controllers.tracked[view.slice.incarnation].pods):
            for container in (0, 1):
                lines = [f"{container}: {step(number)}" for number in steps]
                kube.print(pod, *lines, container=container, at=at)
                printed.extend((worker, attempt, line) for line in lines)

    async def follow():
        async for batch in fleet.logs("ironwood", last=64, follow=True):
            seen.extend((line.worker, line.attempt, line.text) for line in batch)

    async def all_arrive():
        await eventually(lambda: following.done() or len(seen) >= len(printed) - earlier, "lines")
        await eventually(
            lambda: following.done() or len(+kube.kubelet.following) == 64, "the streams"
        )

    everyone_prints(1, range(70), at=view.slice.created - 60)
    earlier = len(printed)
    everyone_prints(1, [70])
    following = asyncio.create_task(follow())
    await all_arrive()
    with kube.kubelet.changed:  # the kubelet's streams break with half of these unsent
        everyone_prints(1, [71, 71, 72])
        kube.kubelet.cut()
    await all_arrive()
    with kube.relay.stalled():
        everyone_prints(1, [73, 74])
    await all_arrive()

    async def is_copied_from_its_start():
        return all(each.copied for each in await fleet._services.archive.journals(view.run.id))

    await eventually(is_copied_from_its_start, "the earlier lines")
    await asyncio.to_thread(kube.exit, kube.pods("ironwood")[17], 137, "OOMKilled")
    everyone_prints(2, [70, 71])
    await all_arrive()
    with kube.paused():
        for pod in kube.pods("ironwood"):
            kube.exit(pod, 0)
    await following

    assert sorted(seen) == sorted(printed[earlier:])
    archived = [(x.worker, x.attempt, x.text) for x in await lines_of(fleet, "ironwood")]
    assert sorted(archived) == sorted(printed)
    its_own = [line for line in printed if line[0] == 9 and line[2].startswith("1:")]
    assert [line for line in archived if line in its_own] == its_own
    steps = [(point.attempt, point.step) for point in await fleet.metrics("ironwood")]
    assert steps == [*((1, n) for n in range(75)), (2, 70), (2, 71)]
    assert (await fleet.wait("ironwood")).state == "succeeded"


async def test_a_watch_that_has_expired_misses_nothing_and_a_silent_cluster_hides_no_other(
    kube, fleet, monkeypatch
):
    refusals, watch, load, listings = [], WatchCache._watch, WatchCache.load, []

    async def noting_refusals(mirror, changed):
        try:
            await watch(mirror, changed)
        except Refused as error:
            refusals.append(error.code)
            raise

    monkeypatch.setattr(WatchCache, "_watch", noting_refusals)
    monkeypatch.setattr(WatchCache, "load", lambda mirror: listings.append(mirror) or load(mirror))
    monkeypatch.setattr("tpudeck.cloud.gke.client.CONNECT_SECONDS", 3)
    kube.appear("old")

    async def until(condition):
        async with asyncio.timeout(60):
            async for snapshot in snapshots:
                states = {v.name: v.slice.state for v in snapshot.slices if v.stale_since is None}
                if condition(states, snapshot):
                    return snapshot
        return None

    with socket.create_server(("127.0.0.1", 0)) as mute:
        kube.log_in("ada", others=[("far", mute.getsockname()[1])])
        async with aclosing(fleet.watch()) as snapshots:
            await until(lambda states, _: states == {"old": "queued"})
            ours = len([m for m in listings if m._client.context.cluster == "lab"])
            kube.admit("old")
            await until(lambda states, now: states == {"old": "ready"} and now.notices)
            assert len([m for m in listings if m._client.context.cluster == "lab"]) == ours

            with kube.relay.stalled():
                kube.remove("old")
                kube.submit(shapes.xpk("new"))
                kube.server.forget_history()
            snapshot = await until(lambda states, _: states == {"new": "ready"})
            assert 410 in refusals and "far does not answer" in snapshot.notices[0]

            with kube.relay.stalled():  # as on waking, before a watch is found to be dead
                for mirror in listings:
                    mirror._heard -= 3600
                await fleet.snapshot()  # which may share a listing that had already begun
                (view,) = (await fleet.snapshot()).slices
                assert (view.name, view.attention.kind) == ("new", "stale")


async def test_what_keeps_a_workload_from_training_is_never_called_running(kube, fleet):
    kube.add_pool(V5E, "2x2", 5)
    small = {"topology": "2x2", "hosts": 1}
    kube.submit(shapes.xpk("typo", image="gcr.io/lab/missing", **small))
    kube.submit(shapes.xpk("too-big"))
    for name in ("hungry", "looping", "in-place", "evicted"):
        kube.submit(shapes.xpk(name, max_restarts=9 * (name == "looping"), **small))
    kube.exit(kube.pods("hungry")[0], 137, "OOMKilled")
    for _ in range(3):
        kube.exit(kube.pods("looping")[0], 134)
    kube.print(kube.pods("looping")[0], step(1))
    kube.print(crashing := kube.pods("in-place")[0], *TRACEBACK)
    kube.crash_in_place(crashing, 1, times=4)
    kube.evict("evicted")
    kube.submit(shapes.xpk("hung", **small))
    kube.print(kube.pods("hung")[0], step(7), at=time.time() - 3600)
    too_big = {
        "kind": "Pod",
        "namespace": "default",
        "uid": kube.call("GET", kube.pods("too-big")[0].path)["metadata"]["uid"],
    }
    event = {"metadata": {"name": "e"}, "involvedObject": too_big, "reason": "NotTriggerScaleUp"}
    kube.call("POST", "/api/v1/namespaces/default/events", event | {"message": "max size reached"})

    views = {view.name: view for view in (await fleet.snapshot()).slices}
    assert {
        n: (v.slice.state, v.run.state, v.run.why.kind, v.attention.text) for n, v in views.items()
    } == {
        "typo": ("ready", "waiting", "user_error", "Its image cannot be pulled"),
        "too-big": ("creating", "waiting", "transient", "No node can take it"),
        "hungry": ("stopped", "failed", "oom_host", "failed: oom_host"),
        "looping": ("ready", "restarting", "unknown", "crash loop: unknown"),
        "in-place": ("ready", "restarting", "user_error", "crash loop: user_error"),
        "evicted": (
            "queued",
            "waiting",
            "preempted",
            "Its queue gave its place to another workload",
        ),
        "hung": ("ready", "running", "hang", "stalled at 7"),
    }
    assert "max size reached" in (await fleet.why("too-big")).evidence[-1]
    assert "OOMKilled" in (await fleet.why("hungry")).evidence[-1]
    assert "gcloud logging read" in (await fleet.why("looping")).advice

    with kube.paused():  # its pods are refused, and so never exist
        kube.call("POST", f"{JOBSETS}/namespaces/default/jobsets", shapes.xpk("denied"))
        for job, message in {
            "denied-slice-job-0": 'serviceaccount "trainer" not found',
            "denied-slice-job-1": "follower pod node selector not set",
            "denied-too-slice-job-0": "exceeded quota",
        }.items():
            about = {"kind": "Job", "namespace": "default", "name": job}
            event = {"metadata": {"name": job}, "involvedObject": about, "message": message}
            event |= {"type": "Warning", "reason": "FailedCreate"}
            kube.call("POST", "/api/v1/namespaces/default/events", event)
        evidence = (await fleet.why("denied")).evidence
        assert evidence == ('FailedCreate: serviceaccount "trainer" not found',)


async def test_restart_and_delete_reach_the_chosen_workload_and_never_a_namesake(kube, fleet):
    kube.appear("job")
    kube.admit("job")
    first, old_pod = await fleet.status("job"), kube.pods("job")[0]
    kube.print(old_pod, "before the restart")
    async with Fleet(read_only=True) as looking:
        for change in (looking.restart, looking.recreate, looking.down):
            with pytest.raises(Conflict, match="read-only"):
                await change("job")

    run = await fleet.restart(first)  # although xpk allows it no restarts
    assert (run.state, run.attempt, run.why) == ("running", 2, None)
    assert kube.pods("job")[0].name != old_pod.name
    assert [line.text for line in await lines_of(fleet, "job")] == ["before the restart"]

    kube.exit(kube.pods("job")[0], 1)
    run = await fleet.restart("job")
    assert (run.state, run.attempt) == ("running", 1) and run.id != first.run.id
    assert not list((fleet.settings.home / "workloads").iterdir())

    second = await fleet.status("job")
    kube.replace("job")
    survivor = kube.jobset("job")["metadata"]["uid"]
    for change in (fleet.down(second), fleet.restart(second), (gke := Gke()).delete(second.slice)):
        with pytest.raises(Conflict, match=r"has taken (its|the) name"):
            await change
    await gke.close()
    assert kube.jobset("job")["metadata"].get("deletionTimestamp", survivor) == survivor

    owned = shapes.xpk("owned", topology="2x2", hosts=1)
    owner = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "name": "tune"}
    owned["metadata"]["ownerReferences"] = [owner | {"uid": "1", "controller": True}]
    owned["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"
    kube.submit(owned)
    for change in (fleet.down, fleet.recreate):
        with pytest.raises(Conflict, match=r"delete trainjob\.trainer\.kubeflow\.org tune"):
            await change("owned")
    with pytest.raises(Conflict, match="multikueue, which takes no request to restart"):
        await fleet.restart("owned")


async def test_a_workload_that_stops_as_it_is_restarted_is_left_alone(kube, fleet, monkeypatch):
    kube.appear("job")
    kube.admit("job")

    async def evict(*_):
        kube.evict("job")

    monkeypatch.setattr("tpudeck.runs.workload.WorkloadRun._keep_last_lines", evict)
    with pytest.raises(Conflict, match="has just stopped"):
        await asyncio.wait_for(fleet.restart("job"), 30)
    assert not kube.jobset("job").get("status", {}).get("restarts")


async def test_a_crash_loop_is_seen_in_a_workload_that_has_trained_for_days(
    kube, fleet, monkeypatch
):
    read = jobset_slices.read

    def aged(*given):
        slice = read(*given)
        return replace(slice, workload=replace(slice.workload, submitted=1.0))

    monkeypatch.setattr(jobset_slices, "read", aged)
    kube.add_pool(V5E, "2x2", 1)
    kube.submit(shapes.xpk("old", topology="2x2", hosts=1, max_restarts=99))
    for expected in ("running", "restarting"):  # the first three may have been days apart
        for _ in range(3):
            kube.exit(kube.pods("old")[0], 134)
        kube.print(kube.pods("old")[0], step(1))
        assert (await fleet.status("old", prices=False)).run.state == expected


async def test_each_user_sees_what_they_may_and_a_token_is_renewed_without_a_prompt(kube, fleet):
    kube.add_pool(V5E, "4x4", 8, spot=True)
    for namespace in ("default", "vision"):
        kube.submit(shapes.xpk("twin"), namespace)
    calls = Path(f"{kube.plugin}.calls")
    with pytest.raises(InvalidInput, match="gke/lab/default/twin or gke/lab/vision/twin"):
        await fleet.status("twin")
    assert (await fleet.status("gke/lab/vision/twin")).slice.pricing == "spot"
    assert calls.read_text().count('"interactive": false') == 1

    kube.log_in("grace", "vision", expires="2001-01-01T00:00:00Z")
    snapshot = await fleet.snapshot()
    assert [view.slice.ref.source for view in snapshot.slices] == ["gke/lab/vision"]
    assert not snapshot.notices and calls.read_text().count("\n") > 2

    kube.log_in("someone-revoked")
    assert "gcloud auth login" in (await fleet.snapshot()).notices[0]
    Path(f"{kube.plugin}.token").write_text("token-of-ada 2099-01-01T00:00:00Z")
    assert len((await fleet.snapshot()).slices) == 2  # the refused token had not expired

    kube.log_in("nobody", "vision")
    snapshot = await fleet.snapshot()
    assert "is forbidden" in snapshot.notices[0] and not snapshot.problems
    assert [view.stale_since is not None for view in snapshot.slices] == [True, True]

    kube.plugin.unlink()
    kube.log_in("ada")
    with pytest.raises(NotFound, match="gcloud components install gke-gcloud-auth-plugin"):
        await fleet.status("another")


async def test_a_last_line_with_no_newline_is_kept_once_its_container_has_ended(kube, fleet):
    kube.appear("llama")
    kube.admit("llama")
    pod = kube.pods("llama")[0]
    kube.print(pod, step(1), Unended("out of patience"))

    async def texts():
        return [line.text for line in await lines_of(fleet, "llama", follow=False)]

    assert await texts() == [step(1)]
    for each in kube.pods("llama"):
        await asyncio.to_thread(kube.exit, each, 0)
    await fleet.wait("llama")
    assert await texts() == await texts() == [step(1), "out of patience"]
