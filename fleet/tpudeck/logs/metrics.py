"""Read a run's steps, and the numbers that were logged at each, from its archived lines."""

import asyncio
import dataclasses
import functools
from collections import defaultdict

from msgspec.structs import replace

from tpudeck.concurrency import Yielder
from tpudeck.logs.archive import Archive
from tpudeck.logs.pages import Pages, Track
from tpudeck.model.host_clocks import SECOND
from tpudeck.model.log_entries import Entry
from tpudeck.model.runs import RunRecord
from tpudeck.model.views import Metric
from tpudeck_agent.protocol.wire import Past
from tpudeck_agent.steps import Figures, Reading, StepReader

_RUNS_KEPT = 64
_RECENT_LINES = 5000
_PRINTED = ("stdout", "stderr")
_SAMPLE_STEPS = 50  # the steps read from every worker, before one is chosen for the attempt
_LEFT_BEHIND = 60 * SECOND
_LATE = 200  # points to look back through, for the step of a number that is printed late


async def read(archive: Archive, record: RunRecord | str) -> list[Metric]:
    """Return the points of a run, or of a workload by its run's id. Cheap to call again."""
    run = record if isinstance(record, str) else record.id
    pattern = None if isinstance(record, str) else record.spec.step_pattern
    copied = {journal.id: journal.copied for journal in await archive.journals(run)}
    return await _reader(archive, run, pattern).read(copied)


async def latest_progress(archive: Archive, record: RunRecord) -> Past:
    """Return the run's progress by its last lines, which a lost slice leaves after its status."""
    readers: dict[int, StepReader] = defaultdict(lambda: StepReader(record.spec.step_pattern))
    pages, past = archive.pages(record.id), record.status.past
    await pages.pin()
    readings = [Reading(step=record.status.step, saved=past.saved)]
    async for entries in pages.tail(_RECENT_LINES):
        for entry in entries:
            wanted = entry.attempt == record.status.attempt and entry.stream in _PRINTED
            if wanted and (reading := readers[entry.worker].feed(entry.text)):
                readings.append(reading)
    step = max((r.step for r in readings if r.step is not None), default=None)
    saved = max((r.saved for r in readings if r.saved is not None), default=None)
    return dataclasses.replace(past, step=step, saved=saved)


class _Series:
    """What one worker printed in one attempt, as far as it has been read."""

    def __init__(self, track: Track, pattern: str | None) -> None:
        self._figures: list[Figures] = []
        self.track, self._reader = track, StepReader(pattern, self._figures.append)
        self._read = track.first - 1
        self.points: list[Metric] = []

    async def advance(self, pages: Pages, copied: int, enough: int | None = None) -> None:
        """Parse the lines up to `copied`, since the reader needs them in order, with no gap."""
        until, yielder = min(copied, self.track.last), Yielder()
        while self._read < until and (enough is None or len(self.points) < enough):
            entries = await pages.of_journal(self.track.journal, self._read, until)
            for entry in entries:
                self._take(entry)
                if len(self.points) == enough:
                    return
                await yielder.yield_if_due()
            if not entries:
                return

    def all_points(self) -> list[Metric]:
        """Return the points, with the numbers whose step the next line may still correct."""
        points = self.points.copy()
        for figures in self._reader.pending_values() if points else ():
            _add_figures(points, figures, points[-1].time, points[-1].attempt)
        return points

    def _take(self, entry: Entry) -> None:
        self._read = entry.number
        if entry.stream not in _PRINTED:
            return
        reading, points, at = self._reader.feed(entry.text), self.points, entry.time / SECOND
        if reading and reading.step is not None:
            pace, unit = reading.throughput, reading.unit
            if not points or points[-1].step != reading.step or reading.rounded:
                points.append(Metric(at, entry.attempt, reading.step, None, pace, unit))
            elif pace is not None:  # a redrawn bar, or a step whose figures take two lines
                points[-1] = replace(points[-1], throughput=pace, unit=unit)
        for figures in self._figures:
            _add_figures(points, figures, at, entry.attempt)
        self._figures.clear()


def _add_figures(points: list[Metric], figures: Figures, at: float, attempt: int) -> None:
    """Add the numbers to their step's point, which is made if no line has given that step."""
    step, loss, values = figures
    place, earliest = len(points), max(len(points) - _LATE, 0)
    while place > earliest and points[place - 1].step > step:
        place -= 1
        if place and points[place - 1].step > points[place].step:
            break  # the counter began again here
    if place and (known := points[place - 1]).step == step:
        loss = known.loss if loss is None else loss
        values = known.values | values if known.values else values
        points[place - 1] = replace(known, loss=loss, values=values)
    else:
        at = points[place].time if place < len(points) else at
        points.insert(place, Metric(at, attempt, step, loss, None, "", values))


class _RunReader:
    """Reads one run's points. No line is parsed twice, and few of any worker but one."""

    def __init__(self, pages: Pages, step_pattern: str | None) -> None:
        self._pages, self._pattern = pages, step_pattern
        self._attempts: dict[int, dict[int, _Series]] = defaultdict(dict)
        self._mark = 0
        self._reading = asyncio.Lock()

    async def read(self, copied: dict[int, int]) -> list[Metric]:
        """Return all points. `copied` says, by journal, up to which line none is missing."""
        async with self._reading:
            pages = self._pages
            await pages.pin()
            for track in await pages.tracks(self._mark):
                self._extend(track)
            self._mark = pages.mark
            points = []
            for _, by_journal in sorted(self._attempts.items()):
                for journal, series in by_journal.items():
                    await series.advance(pages, copied.get(journal, 0), _SAMPLE_STEPS)
                source = _best_source(list(by_journal.values()))
                await source.advance(pages, copied.get(source.track.journal, 0))
                points += source.all_points()
            return points

    def _extend(self, track: Track) -> None:
        by_journal = self._attempts[track.attempt]
        known = by_journal.get(track.journal)
        if known is None or track.first < known.track.first:  # its start has been filled in
            by_journal[track.journal] = _Series(track, self._pattern)
        if known:
            by_journal[track.journal].track = track._replace(
                first=min(track.first, known.track.first),
                last=max(track.last, known.track.last),
                stop=max(track.stop, known.track.stop),
            )


@functools.lru_cache(_RUNS_KEPT)
def _reader(archive: Archive, run: str, step_pattern: str | None) -> _RunReader:
    return _RunReader(archive.pages(run), step_pattern)


def _best_source(candidates: list[_Series]) -> _Series:
    """Choose the worker that prints steps most often, of those whose lines still come."""
    sampled = [series for series in candidates if len(series.points) >= _SAMPLE_STEPS]
    if not sampled:
        return max(candidates, key=lambda series: (len(series.points), -series.track.worker))
    latest = max(series.track.stop for series in sampled)

    def rank(series: _Series) -> tuple[bool, int, int]:
        steps = abs(series.points[_SAMPLE_STEPS - 1].step - series.points[0].step)
        return series.track.stop < latest - _LEFT_BEHIND, steps, series.track.worker

    return min(sampled, key=rank)
