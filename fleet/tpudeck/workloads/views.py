"""Show a workload as a run and its workers. Pure functions."""

import math

from msgspec.structs import replace

from tpudeck.agents.run_views import to_why
from tpudeck.model.runs import RunRecord, RunState
from tpudeck.model.slices import Slice
from tpudeck.model.views import RunView, Why, WorkerView
from tpudeck.model.workloads import CRASH_LOOP, Pod
from tpudeck.workloads.failures import last_diagnosed, last_failed
from tpudeck.workloads.records import workload_of
from tpudeck.workloads.steps import Progress

_STALL_SECONDS = 1800.0
_PROBATION = 300.0  # for which an attempt that follows a failure has not shown that it works
_SHORT_LIFE = 600.0


def run(slice: Slice, record: RunRecord, now: float) -> RunView:
    """Return the run of a workload as it is listed, which may be later than its record."""
    workload, status, more = workload_of(slice), record.status, record.workload
    stepped = more.step_attempt == workload.attempt and status.step is not None
    failures = workload.restarts - len(more.requested)
    young = workload.state == "running" and now - (workload.started or 0) < _PROBATION
    # It may have waited, or trained, for days before it began to fail.
    looping = (young or workload.state == "restarting") and any(
        failures - before >= CRASH_LOOP and now - then < _SHORT_LIFE * (failures - before + 1)
        for before, then in ({0: workload.submitted or 0} | more.failure_times).items()
    )
    state: RunState = workload.state
    reason = workload.reason
    if young and looping:
        state, reason = "restarting", f"it has failed {failures} times"
    elif young and failures > 0 and not stepped and workload.attempt not in more.requested:
        state, reason = "restarting", "no step since it failed"
    quiet = status.seen - more.step_time if more.step_time else 0
    stalled = state == "running" and stepped and quiet >= _STALL_SECONDS
    return RunView(
        id=record.id,
        name=record.name,
        state=state,
        attempt=workload.attempt,
        step=status.step,
        loss=math.nan if more.nan else status.loss,
        reason=reason,
        command=workload.command,
        recover=workload.max_restarts > 0,
        recoveries=workload.restarts,
        seen=status.seen,
        throughput=status.throughput if stepped else None,
        unit=status.unit,
        saved=status.past.saved,
        stalled=stalled,
        nan=more.nan and stepped,
        why=_stall(quiet, status.step, workload.attempt) if stalled else _why(slice, record),
        owner=slice.owner or "",
        total_steps=status.total_steps,
        losses=tuple(loss for _, loss in status.trend),
        pace=status.pace if stepped else None,
        looping=looping,
    )


def workers(slice: Slice, read: dict[int, Progress]) -> tuple[WorkerView, ...]:
    pods = workload_of(slice).latest
    return tuple(
        _worker(pods[worker], read.get(worker)) if worker in pods else WorkerView(worker)
        for worker in range(workload_of(slice).workers)
    )


def _stall(quiet: float, step: int | None, attempt: int) -> Why:
    summary = f"No step for {quiet / 60:.0f} minutes, since step {step}"
    advice = "A cluster does not restart a hung workload. Read its logs, and restart it."
    return Why("hang", None, summary, (), "restart", advice, attempt, ongoing=True)


def _why(slice: Slice, record: RunRecord) -> Why | None:
    workload, failure = workload_of(slice), record.status.failure
    if workload.eviction and not workload.over:
        return to_why(workload.eviction, workload.attempt, ongoing=True)
    hindered = [pod.hindrance for pod in workload.latest.values() if pod.hindrance]
    if hindered and not workload.over:
        why = to_why(hindered[0], workload.attempt, ongoing=True)
        return replace(why, worker=None) if hindered[1:] else why
    if (attempt := last_failed(workload, record)) <= last_diagnosed(record):
        return to_why(failure.verdict, failure.attempt) if failure else None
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


def _worker(pod: Pod, progress: Progress | None) -> WorkerView:
    trouble = pod.hindrance or pod.disruption
    error = trouble.summary if trouble else None
    if not (error or pod.running) and (dead := [life for life in pod.lives if life.failed]):
        error = f"{dead[-1].container} exited with {dead[-1].code}"
        if dead[-1].oom_killed:
            error += " (OOMKilled)"
    return WorkerView(
        pod.worker,
        pod.address,
        reachable=True if pod.running else False if error else None,
        step=progress.step if progress else None,
        loss=progress.loss if progress else None,
        error=error,
        pod=pod.name,
        node=pod.node or None,
    )
