"""What a slice needs in order to start a run from the bucket, with nothing else running."""

import hashlib
import importlib.resources
import secrets
import shlex
from collections.abc import Sequence

from tpudeck.agents.assignment import assignment
from tpudeck.cloud.endpoints import storage_endpoint
from tpudeck.hosts.bundle import Bundle, bundle
from tpudeck.hosts.logins import Login
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import (
    BUCKET_KEY,
    ORDERS_KEY,
    OWNER_LABEL,
    STORE_LABEL,
    Fitting,
    Slice,
    label_value,
)
from tpudeck.services import Services
from tpudeck.store.blobs import Blobs
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import ROOT


async def fitting(
    services: Services, bucket: str | None, slice: Slice | None = None, login: Login | None = None
) -> Fitting:
    settings, known = services.settings, slice.metadata if slice else {}
    login = login or Login(settings.ssh_user)
    owner = slice.owner if slice else None
    pointer = (known.get(ORDERS_KEY) or f"orders/{secrets.token_hex(8)}.json") if bucket else ""
    return Fitting(
        user="" if login.os_login else login.user,
        key=(await services.workers()).public_key(),
        labels={
            OWNER_LABEL: owner or settings.owner,
            STORE_LABEL: store_label(services.runs, bucket),
        },
        metadata={BUCKET_KEY: bucket or "", ORDERS_KEY: pointer},
        script=startup_script(login.user, bucket, pointer, login.os_login) if bucket else "",
    )


def store_label(store: RunStore, bucket: str | None) -> str:
    return label_value(parse_bucket(bucket).bucket) if bucket else f"local-{store.id}"


def startup_script(user: str, bucket: str, pointer: str, os_login: bool = False) -> str:
    """It runs as root, before the guest agent may have made the user's account."""
    as_user = shlex.join(["sudo", "-n", "-H", "-u", user])
    script = f"until {as_user} true; do sleep 2; done\n"
    if os_login:
        script += _python("os_login.py", user)
    waiting = _python("bucket.py", storage_endpoint(), *parse_bucket(bucket), pointer)
    return f"{script}{as_user} {waiting}"


def _python(file: str, *arguments: str) -> str:
    """Return a shell command that carries one of the agent's files, and runs it."""
    program = importlib.resources.files("tpudeck_agent.standalone").joinpath(file).read_text()
    return f"python3 - {shlex.join(arguments)} <<'TPUDECK'\n{program}TPUDECK\n"


async def check_bucket(store: RunStore, bucket: str) -> None:
    """Refuse one that does not exist or cannot be read, and take it as one of the user's own."""
    await store.in_bucket(bucket, lambda blobs: blobs.listing("keepers/"))
    store.remember([bucket], own=True)


def point(blobs: Blobs, pointer: str, packed: Bundle, start: Sequence[str], **more: object) -> None:
    """Store the bundle, and then the pointer that makes a startup script run it."""
    digest = hashlib.sha256(packed.data).hexdigest()
    if not blobs.listing(name := f"bundles/{digest}.tar.gz"):
        blobs.write(name, packed.data)
    content = {"format": 1, "bundle": packed.digest, "sha256": digest, "start": start, **more}
    blobs.write(pointer, wire.encode(content))


async def store_code(store: RunStore, bucket: str, digest: str) -> None:
    def upload(blobs: Blobs) -> None:
        if not blobs.listing(name := f"code/{digest}.tar.gz"):
            blobs.write(name, store.code(digest).read_bytes())

    await store.in_bucket(bucket, upload)


async def publish(store: RunStore, record: RunRecord) -> None:
    """A new host starts the run from this, and a running leader reads from it whether to stop."""
    run = assignment(record, 0)
    if record.bucket and (depot := run.depot):
        start = "agent.pyz", "join", ROOT
        await store.in_bucket(
            record.bucket, lambda blobs: point(blobs, depot.orders, bundle(), start, run=run)
        )
