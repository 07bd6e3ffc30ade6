"""Steps and the numbers logged at them, read again from the archived lines that gave them."""

import asyncio
import dataclasses
import time
from collections import defaultdict

from msgspec.structs import replace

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
_AUDITION = 50  # the steps read from every worker, before one is chosen to speak for an attempt
_LEFT_BEHIND = 60 * SECOND
_LATE = 200  # points to look back through, for the step of a number that is printed late
_STINT = 0.002  # seconds of parsing before the event loop has a turn


class _Series:
    """What one worker printed in one attempt, as far as it has been read."""

    def __init__(self, track: Track, pattern: str | None) -> None:
        self._filed: list[Figures] = []
        self.track, self._reader = track, StepReader(pattern, self._filed.append)
        self._read = track.first - 1
        self.points: list[Metric] = []

    async def advance(self, pages: Pages, copied: int, enough: int | None = None) -> None:
        """Only up to `copied`: the reader needs its lines in order, with none left out."""
        until, rested = min(copied, self.track.last), time.monotonic()
        while self._read < until and (enough is None or len(self.points) < enough):
            entries = await pages.of_journal(self.track.journal, self._read, until)
            for entry in entries:
                self._take(entry)
                if len(self.points) == enough:
                    return
                if time.monotonic() - rested > _STINT:
                    await asyncio.sleep(_STINT / 2)
                    rested = time.monotonic()
            if not entries:
                return

    def with_unfiled(self) -> list[Metric]:
        """The points, with the numbers whose step the next line may still correct."""
        points = self.points.copy()
        for figures in self._reader.unfiled() if points else ():
            _file(points, figures, points[-1].time, points[-1].attempt)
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
        for figures in self._filed:
            _file(points, figures, at, entry.attempt)
        self._filed.clear()


def _file(points: list[Metric], figures: Figures, at: float, attempt: int) -> None:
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


class RunMetrics:
    """One run's. No line is parsed twice, and few of any worker but one."""

    def __init__(self, archive: Archive, record: RunRecord | str) -> None:
        """A workload has no record, and is given by its run's id."""
        self._archive, self._run = archive, _id(record)
        self._pattern = None if isinstance(record, str) else record.spec.step_pattern
        self._attempts: dict[int, dict[int, _Series]] = defaultdict(dict)
        self._mark = 0
        self._reading = asyncio.Lock()

    async def read(self) -> list[Metric]:
        async with self._reading:
            pages = self._archive.pages(self._run)
            copied = {j.id: j.copied for j in await self._archive.journals(self._run)}
            await pages.pin()
            for track in await pages.tracks(self._mark):
                self._note(track)
            self._mark = pages.mark
            points = []
            for _, by_journal in sorted(self._attempts.items()):
                for journal, series in by_journal.items():
                    await series.advance(pages, copied.get(journal, 0), _AUDITION)
                speaker = _speaker(list(by_journal.values()))
                await speaker.advance(pages, copied.get(speaker.track.journal, 0))
                points += speaker.with_unfiled()
            return points

    def _note(self, track: Track) -> None:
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


def _speaker(candidates: list[_Series]) -> _Series:
    """The worker that prints steps most often, among those whose lines have not stopped coming."""
    seasoned = [series for series in candidates if len(series.points) >= _AUDITION]
    if not seasoned:
        return max(candidates, key=lambda series: (len(series.points), -series.track.worker))
    latest = max(series.track.stop for series in seasoned)

    def rank(series: _Series) -> tuple[bool, int, int]:
        steps = abs(series.points[_AUDITION - 1].step - series.points[0].step)
        return series.track.stop < latest - _LEFT_BEHIND, steps, series.track.worker

    return min(seasoned, key=rank)


def _id(record: RunRecord | str) -> str:
    return record if isinstance(record, str) else record.id


async def read(archive: Archive, record: RunRecord | str) -> list[Metric]:
    """Cheap to call again. An attempt's come from the worker that prints them most often."""
    kept, run = archive.metrics, _id(record)
    kept[run] = known = kept.pop(run, None) or RunMetrics(archive, record)
    if len(kept) > _RUNS_KEPT:
        del kept[next(iter(kept))]
    return await known.read()


async def brought_up_to_date(archive: Archive, record: RunRecord) -> Past:
    """A slice that vanishes leaves its last lines fresher than its last status."""
    readers: dict[int, StepReader] = defaultdict(lambda: StepReader(record.spec.step_pattern))
    pages, past = archive.pages(record.id), record.status.past
    await pages.pin()
    readings = [Reading(step=record.status.step, saved=past.saved)]
    async for entries in pages.tail(_RECENT_LINES):
        for entry in entries:
            wanted = entry.attempt == record.status.attempt and entry.stream in _PRINTED
            if wanted and (reading := readers[entry.worker].feed(entry.text)):
                readings.append(reading)

    def highest(numbers: list[int | None]) -> int | None:
        return max((number for number in numbers if number is not None), default=None)

    step, saved = highest([r.step for r in readings]), highest([r.saved for r in readings])
    return dataclasses.replace(past, step=step, saved=saved)
