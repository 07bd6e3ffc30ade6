"""Write and read the heartbeats by which a keeper shows, in each bucket, that it is alive."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable

import msgspec

from tpudeck.errors import Conflict, TpudeckError
from tpudeck.model.runs import RunRecord
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.services import Services
from tpudeck.store.records import FORMAT
from tpudeck.store.runs import RunStore

log = logging.getLogger(__name__)

_EVERY = 30.0
_FRESH = 120.0


class Heartbeat(msgspec.Struct, frozen=True):
    time: float
    owner: str
    deployment: str | None = None  # set on a keeper's own VM
    format: int = 1
    reads: int = 1  # the highest format of run record that it can serve


def deployment() -> str | None:
    """Return the id of this keeper's deployment, if it runs on a VM of its own."""
    return os.environ.get("TPUDECK_DEPLOYMENT")


async def beat(services: Services, bucket: str) -> None:
    """Write this keeper's heartbeat, and return when the next is due."""
    try:
        await _write(services, bucket, time.time(), deployment())
    except TpudeckError as error:
        log.warning("%s", error)
    await asyncio.sleep(_EVERY)


async def withdraw(services: Services, bucket: str, deployment: str | None) -> None:
    """Say that this machine's keeper has gone, or with `deployment` the bucket's deployed one."""
    await _write(services, bucket, 0, deployment)


async def _write(services: Services, bucket: str, at: float, deployment: str | None) -> None:
    name = f"keepers/{'deployed' if deployment else services.runs.id}.json"
    beat = Heartbeat(at, services.settings.owner, deployment, reads=FORMAT)
    await services.runs.documents(bucket, Heartbeat).write(name, beat)


async def serving(store: RunStore, bucket: str) -> list[Heartbeat]:
    """Return the bucket's fresh heartbeats."""
    names = await store.in_bucket(bucket, lambda blobs: blobs.listing("keepers/"))
    beats = [await store.documents(bucket, Heartbeat).read(name) for name in names]
    return [beat for beat, _ in beats if beat and time.time() - beat.time < _FRESH]


async def deployed_reads(store: RunStore, bucket: str) -> int:
    """Return the highest format that the bucket's deployed keeper reads, or 0 if it has none.

    0 too if the bucket does not answer, so that nothing counts on a keeper unseen.
    """
    try:
        return max((b.reads for b in await serving(store, bucket) if b.deployment), default=0)
    except TpudeckError:
        return 0


async def is_deployed(store: RunStore, bucket: str) -> bool:
    """Whether a deployed keeper serves the bucket, and can read what this version launches."""
    return await deployed_reads(store, bucket) >= FORMAT


async def outdated_deployment(store: RunStore, bucket: str) -> str | None:
    """Return what to tell the user, if the bucket's deployed keeper cannot read what we launch."""
    if not 0 < await deployed_reads(store, bucket) < FORMAT:
        return None
    return (
        f"The deployed keeper of {bucket} is of an older tpudeck, and would not recover a new run."
        f" Upgrade it, which stops no run: tpudeck keeper deploy --bucket {bucket}"
    )


async def refuse_outdated_deployment(store: RunStore, bucket: str) -> None:
    """Refuse a launch whose user would count on that keeper while this machine sleeps."""
    if problem := await outdated_deployment(store, bucket):
        raise Conflict(problem)


async def unkept(services: Services, records: Iterable[RunRecord]) -> tuple[str, ...]:
    """Return the slices whose runs need a keeper, now or at a preemption, and have none."""
    needy = [
        r for r in records if not r.ended and (r.recover or r.recovery or r.slice.state == "queued")
    ]
    local, reads = KeeperProcess(services.settings).reads(), {}
    for bucket in {record.bucket for record in needy}:
        reads[bucket] = local if services.runs.is_own(bucket) else 0
        if bucket and reads[bucket] < FORMAT:
            try:
                beats = await serving(services.runs, bucket)
                reads[bucket] = max([reads[bucket], *(beat.reads for beat in beats)])
            except TpudeckError:
                reads[bucket] = FORMAT  # unknown; the store reports its bucket's failure
    return tuple(sorted(r.ref.name for r in needy if reads[r.bucket] < services.runs.format_of(r)))
