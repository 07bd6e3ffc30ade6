"""A workload's step and loss, from the last lines of some of its pods. Pure functions."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from tpudeck.model.workloads import NANO, Line, Workload
from tpudeck.run_state.status import with_point
from tpudeck.workloads.memory import News, Progress
from tpudeck_agent.steps import StepReader

_SAMPLE = 4  # workers, while it is not known which of them prints steps
_LEFT_BEHIND = 60.0


def speakers(workload: Workload, known: News, now: float) -> list[int]:
    """Some trainers print steps on every worker, some on the first or the last, some on any one."""
    if known.speaker is not None and known.progress.attempt == workload.attempt:
        return [known.speaker]
    others = ((int(now // 5) * _SAMPLE + at) % workload.workers for at in range(_SAMPLE))
    return list(dict.fromkeys([known.speaker or 0, 0, workload.workers - 1, *others]))


def read(lines: Sequence[Line], attempt: int) -> Progress:
    reader, progress, first = StepReader(), Progress(attempt), None
    for at, text in lines:
        if (reading := reader.feed(text)) is None:
            continue
        if reading.saved is not None:
            progress = replace(progress, saved=reading.saved)
        if reading.step is not None:
            same = reading.step == progress.step  # its figures may take two lines
            loss = progress.loss if same and reading.loss is None else reading.loss
            first = first or (reading.step, at)
            gained, took = reading.step - first[0], (at - first[1]) / NANO
            pace = gained / took if gained > 0 and took > 0 else None
            figures = reading.step, loss, reading.throughput, reading.unit
            total = reading.total or progress.total
            progress = Progress(attempt, *figures, total, progress.saved, at / NANO, pace)
    return progress


def updated(known: News, heard: dict[int, Progress], now: float) -> News:
    news, before = replace(known, workers=heard, seen=now if heard else known.seen), known.progress
    stepping = {
        w: p for w, p in heard.items() if p.step is not None and p.attempt >= before.attempt
    }
    if not stepping:
        return replace(news, quiet=0) if heard else news
    at = max(stepping.values(), key=lambda progress: (progress.attempt, progress.step))
    abreast = [
        w for w, p in stepping.items() if p.attempt == at.attempt and at.at - p.at < _LEFT_BEHIND
    ]
    return replace(
        news,
        progress=replace(at, total=at.total or before.total, saved=at.saved or before.saved),
        speaker=known.speaker if known.speaker in abreast else min(abreast),
        quiet=now - at.at,
        trend=with_point(known.trend, at.step or 0, at.loss),
        nan=not math.isfinite(at.loss or 0),
    )
