"""Copy into the archive what a run's agents and keepers have put in its bucket."""

import asyncio
import contextlib
import gzip
import json
import zlib
from typing import NamedTuple

import msgspec

from tpudeck.logs.archive import TIMELINE, Source
from tpudeck.model.host_clocks import SECOND, Skew
from tpudeck.model.runs import RunRecord
from tpudeck.services import Services
from tpudeck_agent.protocol.journal import Record
from tpudeck_agent.protocol.wire import Event

_AT_ONCE = 8
_OVERLAP = 300  # seconds by which a slow upload, or a clock that was set back, may lag
_USUAL_UPLOAD = 1.0
_SLOWEST_UPLOAD = 60.0  # the uploader gives up then


class _Upload(NamedTuple):
    last: int  # the number of its last record
    name: str
    named_at: int  # by the host's clock
    arrived: float  # by the bucket's, whose generations are microseconds since 1970


async def fetch(
    services: Services, record: RunRecord, logs: bool = True, last: int | None = None
) -> None:
    """Copy the timeline and `logs`; with `last`, only the uploads that hold so many last lines."""
    if (bucket := record.bucket) is None:
        return
    archive, slots = services.archive, asyncio.Semaphore(_AT_ONCE)
    uploads = await _list(services, record, bucket)

    async def download(upload: _Upload) -> bytes:
        async with slots:
            stored = await services.runs.in_bucket(bucket, lambda blobs: blobs.read(upload.name))
        return stored[0] if stored else b""

    async def copy(source: Source) -> None:
        journal = await archive.journal(source)
        new = sorted(upload for upload in uploads[source] if upload.last > journal.copied)
        wanted, skew = new, journal.skew
        if new and last is not None and source.worker != TIMELINE:
            wanted = [upload for upload in new if upload.last > new[-1].last - max(last, 1)]
        for at in range(0, len(wanted), _AT_ONCE):
            some = wanted[at : at + _AT_ONCE]
            for upload, data in zip(some, await asyncio.gather(*map(download, some)), strict=True):
                if unpacked := _unpack(data, upload):
                    records, least = unpacked
                    measured, ahead = _bounds(least, skew), len(wanted) < len(new)
                    skew = (await archive.add(source, records, measured, ahead=ahead)).skew

    await asyncio.gather(*(copy(source) for source in uploads if logs or source.worker == TIMELINE))
    if logs and last is None and uploads:
        # Names lead with a host's own time, so the next listing must reach back to the slowest.
        journals = await archive.journals(record.id)
        if len({journal.worker for journal in journals}) >= record.slice.hosts:
            newest = max(upload.arrived for some in uploads.values() for upload in some)
            slowest = min((journal.skew or 0 for journal in journals), default=0)
            services.archive.fetched[record.id] = int(newest + min(slowest, 0))


async def _list(services: Services, record: RunRecord, bucket: str) -> dict[Source, list[_Upload]]:
    prefix = f"logs/{record.id}/"
    start = f"{prefix}{max(services.archive.fetched.get(record.id, 0) - _OVERLAP, 0):012}"
    listed = await services.runs.in_bucket(bucket, lambda blobs: blobs.listing(prefix, start))
    uploads: dict[Source, list[_Upload]] = {}
    for name, generation in listed.items():
        with contextlib.suppress(ValueError):
            at, disk, worker, last = name.removeprefix(prefix).split(".")
            upload = _Upload(int(last), name, int(at), generation / SECOND)
            uploads.setdefault(Source(record.id, disk, int(worker)), []).append(upload)
    return uploads


def _unpack(data: bytes, upload: _Upload) -> tuple[list[Record], float] | None:
    """Return its records and the least by which its host's clock is ahead, or None if damaged."""
    try:
        content = json.loads(gzip.decompress(data))
        records = msgspec.convert(content["records"], list[Record])
        sent = float(content.get("sent", upload.named_at - 0.5))
    except (OSError, ValueError, KeyError, TypeError, EOFError, zlib.error):
        return None
    return (records, sent - upload.arrived) if records else None


def _bounds(least: float, known: float | None) -> Skew:
    """Bound a host's skew. A slow upload looks like a clock set back, and is far more likely."""
    slow = Skew(least, least + _SLOWEST_UPLOAD)
    return slow if known is not None and slow.fits(known) else Skew(least, least + _USUAL_UPLOAD)


async def fetch_events(services: Services, record: RunRecord) -> None:
    if (bucket := record.bucket) is None:
        return
    prefix, have = f"events/{record.id}/", await services.archive.event_keys(record.id)
    documents = services.runs.documents(bucket, Event)
    for name in await services.runs.in_bucket(bucket, lambda blobs: blobs.listing(prefix)):
        key = name.removeprefix(prefix)
        if key not in have and (event := (await documents.read(name))[0]):
            await services.archive.add_event(record.id, key, event)
