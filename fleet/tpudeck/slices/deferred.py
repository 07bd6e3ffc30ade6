"""Deletions that Google refuses for now. Each is stored, and retried until its slice has gone."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from tpudeck.agents import bootstrap, events
from tpudeck.cloud.endpoints import endpoint
from tpudeck.cloud.polling import poll
from tpudeck.cloud.tpu import queue
from tpudeck.config.settings import Settings
from tpudeck.errors import CloudError, Conflict, DiskFull, TooSoon, TpudeckError
from tpudeck.hosts.bundle import bundle
from tpudeck.model.progress import Say
from tpudeck.model.slices import BUCKET_KEY, ORDERS_KEY, Slice, SliceRef
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.services import Services
from tpudeck.store.files import write_private
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol.layout import ROOT


class Deferred(msgspec.Struct, frozen=True):
    ref: SliceRef
    incarnation: str


async def defer(services: Services, slice: Slice, say: Say) -> None:
    """Leave the deletion with a keeper and with the slice's hosts, and say who will see to it."""
    request = Deferred(slice.ref, slice.incarnation)
    try:
        write_private(_path(services.settings, request), msgspec.json.encode(request))
        await KeeperProcess(services.settings).start(until_idle=True)
        told = "Ctrl-C leaves that to the keeper."
    except TpudeckError as error:
        told = f"Leave this running, since no keeper could take over: {error}"
    if await _tell_its_hosts(services.runs, slice):
        told += " If this machine is asleep, its hosts delete it as they arrive."
    elif not slice.dead:
        told += " If it arrives while this machine is asleep, it is billed until the machine wakes."
    say(f"Google cannot delete {slice.ref.name} yet. Waiting to delete it. {told}")


async def wait(services: Services, slice: Slice) -> None:
    """Return once the slice has gone, whoever deleted it."""
    await poll(lambda: try_deleting(services, Deferred(slice.ref, slice.incarnation)))


def pending(settings: Settings) -> list[Deferred]:
    found = []
    for path in _folder(settings).glob("[!.]*.json"):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=Deferred))
    return found


def require_not_pending(settings: Settings, slice: Slice) -> None:
    if Deferred(slice.ref, slice.incarnation) in pending(settings):
        raise Conflict(
            f"{slice.ref.name} is to be deleted as soon as Google allows it."
            f" `tpudeck down {slice.ref.name}` waits for that; or use another name."
        )


async def try_deleting(services: Services, request: Deferred) -> bool:
    """Ask for the deletion if Google might take it now. Return whether that slice has gone."""
    seen = await services.inventory.get(request.ref)
    if seen is None or seen.incarnation != request.incarnation:
        _path(services.settings, request).unlink(missing_ok=True)
        return True
    if not seen.in_transition and (seen.state != "deleting" or seen.has_parts):
        with suppress(TooSoon, DiskFull):
            await services.providers.of(request.ref).delete(seen)
            text = "The slice was deleted on request"
            await events.note_for_slice(services, request.ref, "deleted", text)
    return False


async def _tell_its_hosts(store: RunStore, slice: Slice) -> bool:
    """Have its startup script delete the slice. Return whether that was possible."""
    bucket, pointer = slice.metadata.get(BUCKET_KEY), slice.metadata.get(ORDERS_KEY, "")
    if slice.dead or not (slice.queued_resource and bucket and pointer.startswith("orders/")):
        return False
    if not store.is_own(bucket):
        return False
    # No later request has this one's id, so a successor with the same pointer comes to no harm.
    url = f"{endpoint('tpu')}/{queue.path(slice.ref, slice.queued_resource)}"
    start = "agent.pyz", "withdraw", ROOT
    try:
        await store.in_bucket(
            bucket,
            lambda blobs: bootstrap.write_pointer(blobs, pointer, bundle(), start, request=url),
        )
    except CloudError:
        return False
    return True


def _folder(settings: Settings) -> Path:
    return settings.home / "store" / "deletions"


def _path(settings: Settings, request: Deferred) -> Path:
    return (
        _folder(settings) / f"{hashlib.sha256(msgspec.json.encode(request)).hexdigest()[:16]}.json"
    )
