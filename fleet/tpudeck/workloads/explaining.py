"""The fullest account of a workload's trouble: every pod's log, and the cluster's events."""

import time

from msgspec.structs import replace

from tpudeck.agents.run_views import to_why
from tpudeck.model.slices import Slice
from tpudeck.model.views import RunView, Why
from tpudeck.services import Services
from tpudeck.workloads import memory, views
from tpudeck.workloads.clusters import cluster_of
from tpudeck.workloads.diagnosing import diagnose
from tpudeck.workloads.looking import look
from tpudeck.workloads.memory import workload_of

_EVENTS = 3


async def explain(services: Services, slice: Slice) -> RunView:
    workload, news = workload_of(slice), await look(services, slice)
    failed = views.last_failed(workload, news)
    # Pods that are still there may have said more since. Of those that are gone, the first reading
    # had the exit statuses.
    unread = failed > ((news.failure and news.failure.attempt) or 0)
    worth_it = failed and (unread or failed == workload.failed_attempt)
    if worth_it and (verdict := await diagnose(services, slice, failed, everyone=True)):
        news = replace(news, failure=to_why(verdict, failed))
        await memory.remember(services, slice, lambda was: replace(was, failure=news.failure))
    run = views.run(slice, news, time.time())
    starting = workload.state in ("waiting", "setup", "restarting") and slice.state != "queued"
    if not starting and (run.why is None or run.why.kind != "unknown"):
        return run
    warnings = await _warnings(services, slice)
    if run.why and (run.why.ongoing or run.why.kind == "unknown"):
        evidence = tuple(dict.fromkeys((*run.why.evidence, *warnings)))
        return replace(run, why=replace(run.why, evidence=evidence))
    if warnings and not run.why:
        summary, advice = (
            "It is slow to start, and the cluster warns of this",
            "Mend that, or wait.",
        )
        why = Why("unknown", None, summary, warnings, "wait", advice, run.attempt, ongoing=True)
        return replace(run, why=why)
    return run


async def _warnings(services: Services, slice: Slice) -> tuple[str, ...]:
    """About the JobSet and its jobs, and about the first pod that has not started."""
    workload, cluster = workload_of(slice), await cluster_of(services, slice)
    from tpudeck.cloud.gke import records

    late = [pod.uid for pod in workload.latest.values() if not pod.lives][:1]
    found = (f"{e.reason}: {e.message}" for e in await records.warnings(cluster, slice, late))
    return tuple(dict.fromkeys(found))[-_EVENTS:]
