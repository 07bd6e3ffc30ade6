"""A keeper says in each bucket that it serves that it is alive."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable

import msgspec

from tpudeck.errors import Conflict, TpudeckError
from tpudeck.model.runs import RunRecord
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.services import Services
from tpudeck.store.blobs import Blobs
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


async def beat(services: Services, deployment: str | None) -> None:
    """Until cancelled; it then says that it has gone."""

    async def write(at: float) -> None:
        data = msgspec.json.encode(Heartbeat(at, services.settings.owner, deployment, reads=FORMAT))
        name = f"keepers/{'deployed' if deployment else services.runs.id}.json"
        for bucket in services.runs.own_buckets():
            try:
                await services.runs.in_bucket(bucket, lambda blobs: blobs.write(name, data))
            except TpudeckError as error:
                log.warning("%s", error)

    try:
        while True:
            served, due = services.runs.own_buckets(), time.monotonic() + _EVERY
            await write(time.time())
            while time.monotonic() < due and served == services.runs.own_buckets():
                await asyncio.sleep(1)
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(write(0), 5)


async def withdraw_deployed(services: Services, bucket: str) -> None:
    data = msgspec.json.encode(Heartbeat(0, services.settings.owner))
    await services.runs.in_bucket(bucket, lambda blobs: blobs.write("keepers/deployed.json", data))


async def serving(store: RunStore, bucket: str) -> list[Heartbeat]:
    def read(blobs: Blobs) -> list[Heartbeat]:
        beats = []
        for name in blobs.listing("keepers/"):
            with contextlib.suppress(msgspec.DecodeError):
                beats.append(msgspec.json.decode((blobs.read(name) or (b"", 0))[0], type=Heartbeat))
        return [beat for beat in beats if time.time() - beat.time < _FRESH]

    return await store.in_bucket(bucket, read)


async def deployed_reads(store: RunStore, bucket: str) -> int:
    """The highest format that the bucket's deployed keeper reads, or 0 if it has none.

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
    """What to tell the user, if the bucket's deployed keeper cannot read what we launch."""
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
    """The slices whose runs need a keeper, now or at their next preemption, and have none."""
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
