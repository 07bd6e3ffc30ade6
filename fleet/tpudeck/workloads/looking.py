"""One look at a workload's logs: its step and loss, any new failure, and its timeline."""

import asyncio
import math
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tpudeck.agents.run_views import to_why
from tpudeck.errors import CloudError
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import Workload
from tpudeck.services import Services
from tpudeck.workloads import memory, progress
from tpudeck.workloads.clusters import PodLogs
from tpudeck.workloads.copying import Copier, Log, logs_of
from tpudeck.workloads.diagnosing import diagnose
from tpudeck.workloads.memory import News, Progress, run_id, workload_of
from tpudeck.workloads.views import LOOP
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.protocol.wire import Event

_TAIL = 200
_MOST_WORKERS = 64
_PATIENCE = 4.0  # seconds; `everyone` has five times as long
_KEPT_AT_DELETION = 2000  # lines of each container
_KEEPING_SECONDS = 20.0


async def look(services: Services, slice: Slice, everyone: bool = False) -> News:
    """What the cluster does not answer in time stays as it was last seen."""
    workload, known = workload_of(slice), await memory.recall(services, slice)
    if known.final and workload.over and not everyone:
        return known
    heard: dict[int, Progress] = {}
    failed, verdict, whole = workload.failed_attempt, None, False
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE * (5 if everyone else 1)):
            if failed > ((known.failure and known.failure.attempt) or 0):
                verdict = await diagnose(services, slice, failed, everyone)
            whole = await _listen(services, slice, known, everyone, heard)
    news = progress.updated(known, heard, time.time())
    tallies = known.tallies | {workload.restarts - len(known.requested): time.time()}
    news = replace(news, tallies=dict(sorted(tallies.items())[-LOOP - 1 :]))
    news = replace(news, final=workload.over and whole)
    news = replace(news, failure=to_why(verdict, failed)) if verdict else news
    for event in _events(workload, news, verdict):
        await services.archive.add_event(run_id(slice), event.id, event)

    def merge(stored: News) -> News:
        failure = news.failure if verdict else stored.failure
        return replace(news, requested=stored.requested, failure=failure)

    await memory.remember(services, slice, merge)
    return news


async def keep_last_lines(services: Services, slice: Slice) -> None:
    """Before its pods, and their logs with them, are deleted."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_KEEPING_SECONDS):
            await look(services, slice)
            await Copier(services, slice).catch_up(logs_of(slice), _KEPT_AT_DELETION)


async def _listen(
    services: Services, slice: Slice, known: News, everyone: bool, heard: dict[int, Progress]
) -> bool:
    """Fills `heard`, and returns whether all who were asked answered."""
    workload, logs = workload_of(slice), PodLogs(services, slice)
    newest: dict[int, Log] = {}
    for log in logs_of(slice):  # of two containers, the first
        if log.pod.worker not in newest or log.attempt > newest[log.pod.worker].attempt:
            newest[log.pod.worker] = log

    async def hear(worker: int) -> bool:
        log = newest[worker]
        try:
            heard[worker] = progress.read(await logs.tail(*log, _TAIL), log.attempt)
        except CloudError:
            return False
        return True

    first = [
        worker for worker in progress.speakers(workload, known, time.time()) if worker in newest
    ] or [*newest][:1]
    whole = all(await asyncio.gather(*map(hear, first[:1])))
    if everyone or not any(said.step is not None for said in heard.values()):
        rest = [*newest][:: math.ceil(len(newest) / _MOST_WORKERS) or 1] if everyone else first
        whole &= all(await asyncio.gather(*(hear(w) for w in rest if w not in first[:1])))
    return whole


def _events(workload: Workload, news: News, verdict: Verdict | None) -> Iterator[Event]:
    """Each has the same id whenever it is seen, and so is recorded once."""

    def event(id: str, text: str, at: float | None, **more: Any) -> Event:
        fields: dict[str, Any] = {"attempt": workload.attempt, "time": at or time.time()}
        return Event(id, id.partition(".")[0], text, by="cluster", **fields | more)

    tool = f" by {workload.tool}" * bool(workload.tool)
    yield event(
        "submitted", f"Submitted{tool} to {workload.cluster}", workload.submitted, attempt=0
    )
    if workload.state == "running":
        yield event(
            f"started.{workload.attempt}", f"Attempt {workload.attempt} started", workload.started
        )
    if verdict:
        attempt, step = workload.failed_attempt, news.progress.step
        ends = (life.ended for pod in workload.pods for life in pod.lives if life.failed)
        kind = "preempted" if verdict.kind == "preempted" else "failed"
        text, at = f"{verdict.kind}: {verdict.summary}", max(filter(None, ends), default=None)
        yield event(f"{kind}.{attempt}", text, at, attempt=attempt, step=step, verdict=verdict)
    if evicted := workload.eviction:
        id = f"interrupted.{workload.attempt}.{zlib.crc32(repr(evicted.evidence).encode())}"
        yield event(id, evicted.summary, None, verdict=evicted)
    if workload.state in ("succeeded", "failed"):
        kind = "finished" if workload.state == "succeeded" else "failed"
        text = f"The run {workload.state}: {workload.reason}"
        yield event(f"{kind}.end", text, workload.ended, step=news.progress.step)
