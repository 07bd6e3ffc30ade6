"""Why an attempt of a workload failed, from its pods' statuses and their logs."""

import dataclasses
from typing import get_args

from tpudeck.concurrency import Yielder
from tpudeck.logs.archive import Source
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import Life
from tpudeck.services import Services
from tpudeck.workloads.copying import Copier, logs_of
from tpudeck.workloads.memory import workload_of
from tpudeck_agent import diagnosis
from tpudeck_agent.diagnosis import Verdict, WorkerResult
from tpudeck_agent.diagnosis.verdict import Strength
from tpudeck_agent.steps import StepReader

LAST_LINES = 400  # of each container
_FIRST_TO_FAIL = 16
_SIGKILLED = 137


async def diagnose(
    services: Services, slice: Slice, attempt: int, everyone: bool
) -> Verdict | None:
    """None if nothing that is left shows a failure. Without `everyone`, few pods are asked."""
    copier, workload = Copier(services, slice), workload_of(slice)
    logs = [log for log in logs_of(slice) if log.attempt == attempt]
    failed = sorted((log for log in logs if log.life.failed), key=lambda log: log.life.ended or 0)
    missed = await copier.catch_up(logs if everyone else failed[:_FIRST_TO_FAIL], LAST_LINES)
    # The others fail too when one is taken away, so the cluster's word comes first.
    if taken := [
        pod.disruption for pod in workload.pods if pod.disruption and pod.attempt == attempt
    ]:
        return taken[0]
    lives = {log.disk: log.life for log in logs}
    sources = {
        *await copier.archived(attempt),
        *(copier.source(log) for log in failed[:_FIRST_TO_FAIL]),
    }
    results = dict.fromkeys(range(workload.workers), WorkerResult())
    for source in sorted(sources):
        said = await _worker_result(services, source, lives.get(source.disk))
        results[source.worker] = min(said, results[source.worker], key=_weight)
    verdict = diagnosis.conclude(results)
    if killed := next((log for log in failed if log.life.oom_killed), None):
        told = f"{killed.pod.name}: {killed.life.container} was OOMKilled"
        return dataclasses.replace(verdict, evidence=(*verdict.evidence, told))
    if missed and verdict.kind != "none":
        unread = f"Not every log was read. {missed[0]}"
        return dataclasses.replace(verdict, evidence=(*verdict.evidence, unread))
    return None if verdict.kind == "none" else verdict


def _weight(said: WorkerResult) -> int:
    """Which of a pod's containers speaks for it."""
    return get_args(Strength).index(said.standing)


async def _worker_result(services: Services, source: Source, life: Life | None) -> WorkerResult:
    journal, pages = await services.archive.journal(source), services.archive.pages(source.run)
    reader, failures, yielder = StepReader(), diagnosis.FailureReader(), Yielder()
    read = journal.head - LAST_LINES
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
    said: WorkerResult = failures.result(code, stopped=life.stopped, oom_killed=life.oom_killed)
    return said
