"""A run's steps and losses, read from its archived lines."""

import dataclasses
from collections import defaultdict

from tpudeck.logs.archive import Archive
from tpudeck.logs.series import PRINTED, RunMetrics
from tpudeck.model.runs import RunRecord
from tpudeck.model.views import Metric
from tpudeck_agent.protocol.wire import Past
from tpudeck_agent.steps import Reading, StepReader

_RUNS_KEPT = 64
_RECENT_LINES = 5000


async def read(archive: Archive, record: RunRecord | str) -> list[Metric]:
    """Return the points of a run, or of a workload by its run's id. Cheap to call again."""
    run = record if isinstance(record, str) else record.id
    pattern = None if isinstance(record, str) else record.spec.step_pattern
    kept = archive.metrics
    kept[run] = known = kept.pop(run, None) or RunMetrics(archive.pages(run), pattern)
    if len(kept) > _RUNS_KEPT:
        del kept[next(iter(kept))]
    return await known.read({journal.id: journal.copied for journal in await archive.journals(run)})


async def latest_progress(archive: Archive, record: RunRecord) -> Past:
    """Return the run's progress by its last lines, which a lost slice leaves after its status."""
    readers: dict[int, StepReader] = defaultdict(lambda: StepReader(record.spec.step_pattern))
    pages, past = archive.pages(record.id), record.status.past
    await pages.pin()
    readings = [Reading(step=record.status.step, saved=past.saved)]
    async for entries in pages.tail(_RECENT_LINES):
        for entry in entries:
            wanted = entry.attempt == record.status.attempt and entry.stream in PRINTED
            if wanted and (reading := readers[entry.worker].feed(entry.text)):
                readings.append(reading)
    step = max((r.step for r in readings if r.step is not None), default=None)
    saved = max((r.saved for r in readings if r.saved is not None), default=None)
    return dataclasses.replace(past, step=step, saved=saved)
