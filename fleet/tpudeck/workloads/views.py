"""A workload as a run and its workers. Pure functions."""

import math

from msgspec.structs import replace

from tpudeck.agents.run_views import to_why
from tpudeck.model.runs import RunState
from tpudeck.model.slices import Slice
from tpudeck.model.views import RunView, Why, WorkerView
from tpudeck.model.workloads import Pod, Workload
from tpudeck.workloads.memory import News, Progress, run_id, workload_of

STALL_SECONDS = 1800.0
PROBATION = 300.0  # for which an attempt that follows a failure has not shown that it works
LOOP = 3  # failures, after which a few steps prove nothing either
_SHORT_LIFE = 600.0


def run(slice: Slice, news: News, now: float) -> RunView:
    workload, progress = workload_of(slice), news.progress
    stepped = progress.attempt == workload.attempt and progress.step is not None
    failures = workload.restarts - len(news.requested)
    young = workload.state == "running" and now - (workload.started or 0) < PROBATION
    unproven = young or workload.state == "restarting"
    # It may have waited, or trained, for days before it began to fail.
    looping = unproven and any(
        failures - before >= LOOP and now - then < _SHORT_LIFE * (failures - before + 1)
        for before, then in ({0: workload.submitted or 0} | news.tallies).items()
    )
    state: RunState = workload.state
    reason = workload.reason
    if young and (
        looping or (failures > 0 and not stepped and workload.attempt not in news.requested)
    ):
        state = "restarting"
        reason = f"it has failed {failures} times" if looping else "no step since it failed"
    stalled = state == "running" and stepped and news.quiet >= STALL_SECONDS
    return RunView(
        id=run_id(slice),
        name=slice.ref.name,
        state=state,
        attempt=workload.attempt,
        step=progress.step,
        loss=math.nan if news.nan else progress.loss,
        reason=reason,
        command=workload.command,
        recover=workload.max_restarts > 0,
        recoveries=workload.restarts,
        seen=news.seen,
        throughput=progress.throughput if stepped else None,
        unit=progress.unit,
        saved=progress.saved,
        stalled=stalled,
        nan=news.nan and stepped,
        why=_stall(news) if stalled else _why(slice, news),
        owner=slice.owner or "",
        total_steps=progress.total,
        losses=tuple(loss for _, loss in news.trend),
        pace=progress.pace if stepped else None,
        looping=looping,
    )


def workers(slice: Slice, news: News) -> tuple[WorkerView, ...]:
    workload = workload_of(slice)
    latest = workload.latest
    return tuple(
        _worker(worker, latest.get(worker), news.workers.get(worker))
        for worker in range(workload.workers)
    )


def _stall(news: News) -> Why:
    summary = f"No step for {news.quiet / 60:.0f} minutes, since step {news.progress.step}"
    advice = "A cluster does not restart a hung workload. Read its logs, and restart it."
    return Why("hang", None, summary, (), "restart", advice, news.progress.attempt, ongoing=True)


def _why(slice: Slice, news: News) -> Why | None:
    workload = workload_of(slice)
    if workload.eviction and not workload.over:
        return to_why(workload.eviction, workload.attempt, ongoing=True)
    hindered = [pod.hindrance for pod in workload.latest.values() if pod.hindrance]
    if hindered and not workload.over:
        why = to_why(hindered[0], workload.attempt, ongoing=True)
        return replace(why, worker=None) if hindered[1:] else why
    if (attempt := last_failed(workload, news)) <= ((news.failure and news.failure.attempt) or 0):
        return news.failure
    if workload.failed_attempt >= attempt:
        summary, advice = "Its pods' logs have not been read yet", "Look again in a moment."
        return Why("unknown", None, summary, (), "none", advice, attempt)
    query = (
        f'resource.labels.cluster_name="{workload.cluster}"'
        f' resource.labels.pod_name:"{slice.ref.name}-"'
    )
    advice = f"Try Cloud Logging: gcloud logging read '{query}' --project {slice.ref.project}"
    summary = "Its pods were gone, with their logs, before tpudeck saw them fail"
    evidence = (workload.reason,) if workload.state == "failed" else ()
    return Why("unknown", None, summary, evidence, "none", advice, attempt)


def last_failed(workload: Workload, news: News) -> int:
    """The latest attempt that did, or 0. One that a requested restart ended did not."""
    if workload.state == "failed":
        return workload.attempt
    ended = (a for a in range(workload.restarts, 0, -1) if a + 1 not in news.requested)
    return max(next(ended, 0), workload.failed_attempt)


def _worker(worker: int, pod: Pod | None, progress: Progress | None) -> WorkerView:
    if pod is None:
        return WorkerView(worker)
    trouble = pod.hindrance or pod.disruption
    error = trouble.summary if trouble else None
    if not (error or pod.running) and (dead := [life for life in pod.lives if life.failed]):
        error = f"{dead[-1].container} exited with {dead[-1].code}"
        error += " (OOMKilled)" * dead[-1].oom_killed
    return WorkerView(
        worker,
        pod.address,
        reachable=True if pod.running else False if error else None,
        step=progress.step if progress else None,
        loss=progress.loss if progress else None,
        error=error,
        pod=pod.name,
        node=pod.node or None,
    )
