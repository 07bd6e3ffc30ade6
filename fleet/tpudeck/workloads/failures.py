"""Work out why an attempt of a workload failed, from its pods' statuses and their logs."""

import dataclasses
from typing import get_args

from tpudeck.concurrency import Yielder
from tpudeck.logs.archive import Archive, Source
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.runs import RunRecord
from tpudeck.model.workloads import Life, Workload
from tpudeck.workloads.pod_logs import PodLogs, logs_of
from tpudeck.workloads.records import workload_of
from tpudeck_agent import diagnosis
from tpudeck_agent.diagnosis import Verdict, WorkerResult
from tpudeck_agent.diagnosis.verdict import Strength
from tpudeck_agent.steps import StepReader

_LAST_LINES = 400  # of each container
_FIRST_TO_FAIL = 16
_SIGKILLED = 137


def last_failed(workload: Workload, record: RunRecord) -> int:
    """Return the latest attempt that failed, or 0. One that a requested restart ended did not."""
    if workload.state == "failed":
        return workload.attempt
    ended = (a for a in range(workload.restarts, 0, -1) if a + 1 not in record.workload.requested)
    return max(next(ended, 0), workload.failed_attempt)


def last_diagnosed(record: RunRecord) -> int:
    return record.status.failure.attempt if record.status.failure else 0


async def diagnose(archive: Archive, pods: PodLogs, attempt: int, thorough: bool) -> Verdict | None:
    """Return None if nothing that is left shows a failure. Only if `thorough` are all pods read."""
    workload = workload_of(pods.slice)
    logs = [log for log in logs_of(pods.slice) if log.attempt == attempt]
    failed = sorted((log for log in logs if log.life.failed), key=lambda log: log.life.ended or 0)
    missed = await pods.catch_up(logs if thorough else failed[:_FIRST_TO_FAIL], _LAST_LINES)
    for pod in workload.pods:
        if pod.disruption and pod.attempt == attempt:  # the others fail too when one is taken away
            return pod.disruption
    lives, strengths = {log.disk: log.life for log in logs}, get_args(Strength)
    sources = {*await pods.archived(attempt), *map(pods.source, failed[:_FIRST_TO_FAIL])}
    results = dict.fromkeys(range(workload.workers), WorkerResult())
    for source in sorted(sources):  # of a pod's containers, the one with the best evidence counts
        both = await _result(archive, source, lives.get(source.disk)), results[source.worker]
        results[source.worker] = min(both, key=lambda result: strengths.index(result.standing))
    verdict = diagnosis.conclude(results)
    if killed := next((log for log in failed if log.life.oom_killed), None):
        note = f"{killed.pod.name}: {killed.life.container} was OOMKilled"
    elif missed and verdict.kind != "none":
        note = f"Not every log was read. {missed[0]}"
    else:
        return None if verdict.kind == "none" else verdict
    return dataclasses.replace(verdict, evidence=(*verdict.evidence, note))


async def _result(archive: Archive, source: Source, life: Life | None) -> WorkerResult:
    journal, pages = await archive.journal(source), archive.pages(source.run)
    reader, failures, yielder = StepReader(), diagnosis.FailureReader(), Yielder()
    read = journal.head - _LAST_LINES
    while read < journal.head and (
        entries := await pages.of_journal(journal.id, read, journal.head)
    ):
        for entry in entries:
            failures.feed(entry.text, entry.time / SECOND, reader.feed(entry.text))
            await yielder.yield_if_due()
        read = entries[-1].number
    if life is None:
        return failures.result(oom_killed=None)
    code = _SIGKILLED if life.oom_killed else life.code
    return failures.result(code, stopped=life.stopped, oom_killed=life.oom_killed)
