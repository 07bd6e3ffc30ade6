"""Read a workload's step and loss from the last lines of some of its pods. Pure functions."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import CRASH_LOOP, NANO, Line, Workload, WorkloadStatus
from tpudeck.run_state.status import with_point
from tpudeck.workloads.records import workload_of
from tpudeck_agent.protocol.wire import Past
from tpudeck_agent.steps import StepReader

_SAMPLE = 4  # workers, while it is not known which of them prints steps
_LEFT_BEHIND = 60.0


class Progress(Struct):
    """What one container's last lines say."""

    attempt: int
    step: int | None = None
    loss: float | None = None
    throughput: float | None = None
    unit: str = ""
    total: int | None = None
    saved: int | None = None
    time: float = 0.0  # when the step was printed
    pace: float | None = None  # steps a second


def likely_workers(workload: Workload, known: WorkloadStatus, now: float) -> list[int]:
    """Return whom to ask. Trainers print steps on every worker, the first, the last or any one."""
    if known.step_worker is not None and known.step_attempt == workload.attempt:
        return [known.step_worker]
    others = ((int(now // 5) * _SAMPLE + at) % workload.workers for at in range(_SAMPLE))
    return list(dict.fromkeys([known.step_worker or 0, 0, workload.workers - 1, *others]))


def read(lines: Sequence[Line], attempt: int) -> Progress:
    reader, last, first = StepReader(), Progress(attempt), None
    for at, text in lines:
        if (reading := reader.feed(text)) is None:
            continue
        if reading.saved is not None:
            last.saved = reading.saved
        if reading.step is not None:
            if reading.loss is not None or reading.step != last.step:  # a step may take two lines
                last.loss = reading.loss
            last.step, last.total, last.time = reading.step, reading.total or last.total, at / NANO
            last.throughput, last.unit = reading.throughput, reading.unit
            first = first or (reading.step, at)
            gained, took = reading.step - first[0], (at - first[1]) / NANO
            last.pace = gained / took if gained > 0 and took > 0 else None
    return last


def with_look(record: RunRecord, slice: Slice, read: dict[int, Progress], now: float) -> RunRecord:
    """Return the record with what was just read of these workers."""
    workload, status, more = workload_of(slice), record.status, record.workload
    times = more.failure_times | {workload.restarts - len(more.requested): now}
    more = replace(more, failure_times=dict(sorted(times.items())[-CRASH_LOOP - 1 :]))
    if read or not workload.pods:
        status, more = replace(status, seen=now), replace(more, step_time=0)
    stepping = {
        w: p for w, p in read.items() if p.step is not None and p.attempt >= more.step_attempt
    }
    if not stepping:
        return replace(record, status=status, workload=more)
    at = max(stepping.values(), key=lambda progress: (progress.attempt, progress.step))
    abreast = [
        w
        for w, p in stepping.items()
        if p.attempt == at.attempt and at.time - p.time < _LEFT_BEHIND
    ]
    nan = not math.isfinite(at.loss or 0)
    status = replace(
        status,
        step=at.step,
        loss=None if nan else at.loss,
        throughput=at.throughput,
        unit=at.unit,
        pace=at.pace,
        total_steps=at.total or status.total_steps,
        past=Past(saved=at.saved or status.past.saved),
        trend=with_point(status.trend, at.step or 0, at.loss),
    )
    worker = more.step_worker if more.step_worker in abreast else min(abreast)
    more = replace(more, step_worker=worker, step_attempt=at.attempt, step_time=at.time, nan=nan)
    return replace(record, status=status, workload=more)
