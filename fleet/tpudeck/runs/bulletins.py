"""What a run's leader last put in its bucket, in the form of the agents' own answers."""

import dataclasses
import json

from tpudeck import clock
from tpudeck.errors import HostError
from tpudeck.model.runs import RunRecord
from tpudeck.runs.status import Answers
from tpudeck.services import Services
from tpudeck_agent import wire

STALE_AFTER = 180.0  # the leader writes at least every minute


async def read(services: Services, record: RunRecord, however_old: bool = False) -> Answers:
    """Nothing, if it has no bucket or this incarnation has not written yet."""
    if record.bucket is None:
        return {}
    name = f"status/{record.id}.json"
    stored = await services.runs.in_bucket(record.bucket, lambda blobs: blobs.read(name))
    try:
        bulletin = wire.decode(wire.Bulletin, json.loads(stored[0])) if stored else None
    except ValueError:
        return {}
    if bulletin is None or bulletin.status.disk == record.dead_disk:
        return {}
    workers = range(record.slice.hosts)
    if not however_old and (age := clock.now() - bulletin.time) > STALE_AFTER:
        silent = HostError(
            f"{record.ref.name} last wrote to its bucket {age / 60:.0f} minutes ago."
        )
        return dict.fromkeys(workers, silent)
    answers: dict[int, wire.Status | HostError] = {
        worker: HostError(f"Worker 0 of {record.ref.name} does not hear worker {worker}.")
        for worker in workers
    }
    for report in bulletin.reports:
        started = report.progress.attempt
        relayed = {"report": report, "started": started, "pid": None, "health": wire.Health()}
        answers[report.worker] = dataclasses.replace(bulletin.status, **relayed)  # type: ignore[arg-type]
    return answers | {0: bulletin.status}


def merged(direct: Answers, relayed: Answers) -> Answers:
    """A worker's own answer, where it gives one."""
    usable = {w: a for w, a in relayed.items() if isinstance(a, wire.Status) or w not in direct}
    return {**direct, **usable, **{w: a for w, a in direct.items() if isinstance(a, wire.Status)}}
