"""What a run's leader last put in its bucket, in the form of the agents' own answers."""

import dataclasses
import json

from tpudeck import clock
from tpudeck.errors import HostError
from tpudeck.model.runs import RunRecord
from tpudeck.run_state.status import Answers
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol import wire

STALE_AFTER = 180.0  # the leader writes at least every minute


async def _latest(store: RunStore, record: RunRecord) -> wire.BucketStatus | None:
    """None, if it has no bucket or this incarnation has not written yet."""
    if record.bucket is None:
        return None
    name = f"status/{record.id}.json"
    stored = await store.in_bucket(record.bucket, lambda blobs: blobs.read(name))
    try:
        bulletin = wire.decode(wire.BucketStatus, json.loads(stored[0])) if stored else None
    except ValueError:
        return None
    if bulletin is None or bulletin.status.disk == record.previous_disk:
        return None
    order = bulletin.status.order
    superseded = _author(bulletin) != 0 and order is not None and order.epoch < record.epoch
    return None if superseded else bulletin


def _author(bulletin: wire.BucketStatus) -> int:
    """The leader, or a follower that has ended the run for want of one."""
    return bulletin.status.report.worker if bulletin.status.report else 0


async def age(store: RunStore, record: RunRecord) -> float | None:
    """The seconds since this incarnation last wrote, if it ever has."""
    return clock.now() - bulletin.time if (bulletin := await _latest(store, record)) else None


async def read(store: RunStore, record: RunRecord, however_old: bool = False) -> Answers:
    if (bulletin := await _latest(store, record)) is None:
        return {}
    workers, name, author = range(record.slice.hosts), record.ref.name, _author(bulletin)
    if not however_old and (old := clock.now() - bulletin.time) > STALE_AFTER:
        silent = HostError(f"{name} last wrote to its bucket {old / 60:.0f} minutes ago.")
        return dict.fromkeys(workers, silent)
    answers: dict[int, wire.Status | HostError] = {
        worker: HostError(f"Worker {author} of {name} does not hear worker {worker}.")
        for worker in workers
    }
    for report in bulletin.reports:
        started = report.progress.attempt
        relayed = {"report": report, "started": started, "pid": None, "health": wire.Health()}
        answers[report.worker] = dataclasses.replace(bulletin.status, **relayed)  # type: ignore[arg-type]
    return answers | {author: bulletin.status}


def merged(direct: Answers, relayed: Answers) -> Answers:
    """A worker's own answer, where it gives one."""
    usable = {w: a for w, a in relayed.items() if isinstance(a, wire.Status) or w not in direct}
    return {**direct, **usable, **{w: a for w, a in direct.items() if isinstance(a, wire.Status)}}
