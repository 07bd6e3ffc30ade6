"""Read the events of runs and slices as one history."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from tpudeck.agents.bucket_logs import fetch_events
from tpudeck.agents.events import LEADERLESS, UNHEARD, note_leaderless_ending
from tpudeck.agents.log_copy import catch_up
from tpudeck.agents.run_views import to_why
from tpudeck.errors import CloudError
from tpudeck.logs.archive import Archive
from tpudeck.model.runs import Run, RunRecord
from tpudeck.model.slices import SliceRef
from tpudeck.model.views import HistoryEntry
from tpudeck.runs import catalogue
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Event


async def read(
    services: Services, zone: str | None, name: str | None, project: str | None = None
) -> list[HistoryEntry]:
    """Return a name's whole history, in whichever zones its runs have been."""
    project = project or services.settings.require_project()

    def wanted(ref: SliceRef) -> bool:
        named = name is None or ref.answers_to(name)
        return ref.project == project and zone in (None, ref.zone) and named

    records = [record for record in await catalogue.records(services) if wanted(record.ref)]
    await _copy_events(services, records)
    subjects = {record.id: record.ref for record in records}
    for key in await services.archive.slices_with_events():
        if wanted(ref := SliceRef(*key.split("/", 3))):
            subjects[key] = ref
    return await _entries(services.archive, subjects)


async def of_run(services: Services, run: Run) -> list[HistoryEntry]:
    await _copy_events(services, run.launches)
    return await _entries(services.archive, {launch.id: launch.ref for launch in run.launches})


async def _copy_events(services: Services, records: Sequence[RunRecord]) -> None:
    """Fetch what agents and keepers have recorded. A workload's events are made on this machine."""
    current = {record.id for record in await services.runs.current()}

    async def copy(record: RunRecord) -> None:
        await catch_up(services, record, logs=False, over_ssh=record.id in current)
        with suppress(CloudError):
            await fetch_events(services, record)
        await note_leaderless_ending(services.archive, record)

    await asyncio.gather(*(copy(record) for record in records if not record.slice.workload))


async def _entries(archive: Archive, subjects: dict[str, SliceRef]) -> list[HistoryEntry]:
    entries = [
        HistoryEntry(
            time=event.time,
            name=ref.name,
            zone=ref.zone,
            run=None if "/" in subject else subject,
            attempt=event.attempt,
            kind=event.kind,
            text=event.text,
            step=event.step,
            steps_lost=event.steps_lost,
            why=to_why(event.verdict, event.attempt) if event.verdict else None,
            by=event.by,
        )
        for subject, ref in subjects.items()
        for event in _without_repeats(await archive.events(subject))
    ]
    return sorted(entries, key=lambda entry: entry.time)


def _without_repeats(events: list[Event]) -> list[Event]:
    """Drop what hosts that came back have said of an ending that was already recorded."""
    echoes = {(e.attempt, e.kind, e.verdict) for e in events if e.id.startswith(LEADERLESS)}
    echoes |= {(e.attempt, "stopped", None) for e in events if e.id.startswith(UNHEARD)}
    return [
        event
        for event in events
        if event.id.startswith((UNHEARD, LEADERLESS))
        or (event.attempt, event.kind, event.verdict) not in echoes
    ]
