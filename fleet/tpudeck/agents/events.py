"""Record the events that can be seen only from outside a slice, and send their notices."""

import asyncio
import dataclasses
import secrets
from contextlib import suppress

import msgspec

from tpudeck import clock
from tpudeck.agents.log_copy import catch_up
from tpudeck.concurrency import in_thread
from tpudeck.errors import CloudError
from tpudeck.logs.archive import Archive, event_key
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import FIRST_SOURCE, SliceRef
from tpudeck.run_state.status import given_up_on
from tpudeck.services import Services
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang.timeline import NOTIFIED
from tpudeck_agent.protocol.wire import Event

UNHEARD, LEADERLESS = "unheard.", "leaderless."  # how the ids of two endings start


async def note(
    services: Services,
    record: RunRecord,
    kind: str,
    text: str,
    verdict: Verdict | None = None,
    once: str | None = None,
    by: str | None = None,
) -> None:
    """Record an event, by default as the user's doing. `once` names one that is not to repeat."""
    status, who = record.status, by or services.settings.owner
    event = Event(
        once or secrets.token_hex(8), kind, text, status.attempt, clock.now(), status.step
    )
    event = dataclasses.replace(event, verdict=verdict, by=who)
    if kind == "preempted":  # the leader may have recorded it, and sent its notice
        await catch_up(services, record, logs=False)
    key = event_key(status.disk or record.slice.incarnation, event)
    if await services.archive.add_event(record.id, key, event):
        services.sending.add(task := asyncio.create_task(_spread(services, record, key, event)))
        task.add_done_callback(services.sending.discard)


async def note_unheard_ending(services: Services, record: RunRecord) -> None:
    """Record, with a notice, that a keeper has ended a run on which no agent answers."""
    status, once = record.status, f"{UNHEARD}{record.epoch}"
    if status.state == "failed" and status.failure:
        text = f"{status.reason}. The run has ended"
        await note(services, record, "failed", text, status.failure.verdict, once, "keeper")
    else:
        kind = "budget" if record.exhausted else "stopped"
        await note(
            services, record, kind, f"The run stopped: {status.reason}", None, once, "keeper"
        )


async def note_leaderless_ending(archive: Archive, record: RunRecord) -> None:
    """Record a failure that worker 0, being lost, could not. A follower has sent the notice."""
    status, failure = record.status, record.status.failure
    if (
        failure
        and failure.verdict.worker == 0
        and record.ended_unheard is None
        and given_up_on(record)
    ):
        name, text = f"{LEADERLESS}{record.epoch}", f"{status.reason}. The run has ended"
        event = Event(name, "failed", text, status.attempt, status.seen, status.step)
        event = dataclasses.replace(event, verdict=failure.verdict)
        await archive.add_event(record.id, name, event)


async def note_for_slice(services: Services, ref: SliceRef, kind: str, text: str) -> None:
    """For what is done to a slice that has no run."""
    event = Event(secrets.token_hex(8), kind, text, 0, clock.now(), by=services.settings.owner)
    subject = f"{ref.project}/{ref.zone}/{ref.name}" + f"/{ref.source}" * (
        ref.source != FIRST_SOURCE
    )
    await services.archive.add_event(subject, event.id, event)


async def _spread(services: Services, record: RunRecord, key: str, event: Event) -> None:
    if record.bucket:
        name, data = f"events/{record.id}/{key}", msgspec.json.encode(event)
        with suppress(CloudError):
            if not await services.runs.in_bucket(record.bucket, lambda b: b.write(name, data, 0)):
                return  # another machine was first
    if event.kind in NOTIFIED:
        await asyncio.gather(
            *(_send(services, record, n, event) for n in range(len(record.notify)))
        )


async def _send(services: Services, record: RunRecord, number: int, event: Event) -> None:
    def post() -> str | None:
        from tpudeck_agent.tasks import notify  # its HTTP client would slow every command's start

        url, fields = record.notify[number], dataclasses.asdict(event)
        return notify.send(url, record.name, fields, record.ref.name)

    if why := await in_thread(post):
        await note(services, record, "unsent", f"Webhook {number + 1} missed a notice: {why}")
