"""Read what a run's leader last put in its bucket, in the form of the agents' own answers."""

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
    """Return the stored status, or None if there is no bucket or this incarnation wrote none."""
    if record.bucket is None:
        return None
    name = f"status/{record.id}.json"
    stored = await store.in_bucket(record.bucket, lambda blobs: blobs.read(name))
    try:
        written = wire.decode(wire.BucketStatus, json.loads(stored[0])) if stored else None
    except ValueError:
        return None
    if written is None or written.status.disk == record.previous_disk:
        return None
    order = written.status.order
    superseded = _author(written) != 0 and order is not None and order.epoch < record.epoch
    return None if superseded else written


def _author(written: wire.BucketStatus) -> int:
    """Return who wrote it: the leader, or a follower that ended the run for want of one."""
    return written.status.report.worker if written.status.report else 0


async def age(store: RunStore, record: RunRecord) -> float | None:
    """Return the seconds since this incarnation last wrote, if it ever has."""
    return clock.now() - written.time if (written := await _latest(store, record)) else None


async def read(store: RunStore, record: RunRecord, however_old: bool = False) -> Answers:
    if (written := await _latest(store, record)) is None:
        return {}
    workers, name, author = range(record.slice.hosts), record.ref.name, _author(written)
    if not however_old and (old := clock.now() - written.time) > STALE_AFTER:
        silent = HostError(f"{name} last wrote to its bucket {old / 60:.0f} minutes ago.")
        return dict.fromkeys(workers, silent)
    answers: dict[int, wire.Status | HostError] = {
        worker: HostError(f"Worker {author} of {name} does not hear worker {worker}.")
        for worker in workers
    }
    for report in written.reports:
        started = report.progress.attempt
        relayed = {"report": report, "started": started, "pid": None, "health": wire.Health()}
        answers[report.worker] = dataclasses.replace(written.status, **relayed)  # type: ignore[arg-type]
    return answers | {author: written.status}


def merged(direct: Answers, relayed: Answers) -> Answers:
    """Join both kinds of answer, preferring a worker's own status."""
    usable = {w: a for w, a in relayed.items() if isinstance(a, wire.Status) or w not in direct}
    return {**direct, **usable, **{w: a for w, a in direct.items() if isinstance(a, wire.Status)}}
