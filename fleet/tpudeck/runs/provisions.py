"""What a run takes to its hosts: its code, its setup and its environment."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tpudeck import environment
from tpudeck.errors import HostError
from tpudeck.model.runs import RunRecord, RunSpec
from tpudeck.runs import code, orders
from tpudeck.services import Services
from tpudeck.tasks import in_thread

_EDITED = (".py", ".ipynb", ".yaml", ".yml", ".json", ".gin", ".md")
# These copy the code elsewhere.
_READS_IT_ALL = re.compile(r"""install\b[^;&|\n]*(?<!-e)(?<!-r)\s["']?\.|\b(cp|make|rsync)\b""")


class Provisions(NamedTuple):
    code: str | None
    environment: str
    setup_key: str


async def gather(services: Services, spec: RunSpec, bucket: str | None) -> Provisions:
    packed = None
    if spec.sync is not None:
        folder = code.check_folder(spec.sync)
        packed = await in_thread(lambda: code.pack(folder, services.runs))
    if packed and bucket:
        stored = await services.runs.in_bucket(bucket, lambda blobs: blobs.listing("code/"))
        for archive in code.archives(services.runs, packed.digest):
            if f"code/{archive.name}" not in stored:
                await orders.store_code(services, bucket, archive.name.partition(".")[0])
    plan = "" if spec.only_watches else environment.plan(spec)
    key = "" if spec.rerun_setup else setup_key(spec, plan, packed.contents if packed else {})
    return Provisions(packed.digest if packed else None, plan, key)


def setup_key(spec: RunSpec, plan: str, contents: Mapping[str, str]) -> str:
    """It stays the same through an edit to source or configuration that the setup does not name."""
    words = f"{spec.setup or ''} {f'install {spec.pip}' if spec.pip else ''}"
    for script in (name for name in contents if name.endswith(".sh") and name in words):
        with suppress(OSError):
            words += "\n" + Path(spec.sync or "", script).read_text(errors="replace")
    everything = bool(_READS_IT_ALL.search(words))

    def matters(name: str) -> bool:
        last = name.rpartition("/")[2]
        named = last.rpartition(".")[0] in mentioned or last == "setup.py"
        return everything or named or not name.endswith(_EDITED)

    mentioned = set(re.findall(r"[\w-]+", words))
    inputs = {name: content for name, content in contents.items() if matters(name)}
    basis = json.dumps([spec.setup, plan, spec.env, inputs], sort_keys=True)
    return hashlib.sha256(basis.encode()).hexdigest()[:32]


def is_unpinned(record: RunRecord) -> bool:
    began = record.status.attempt > 0 and record.status.state not in ("setup", "waiting")
    ours = not record.watching and record.slice.state == "ready" and not record.recovery
    return began and ours and not environment.is_pinned(record.environment)


async def pin(services: Services, record: RunRecord) -> RunRecord:
    """Note the versions that the setup chose, for a recovery to install. It may fail, for now."""
    if not is_unpinned(record):
        return record
    with suppress(HostError):
        pool = (await services.workers()).ssh
        pinned = await environment.pinned(pool, record.slice, record.spec, record.environment)
        scripts = {environment.setup_script(record.spec, e) for e in (pinned, record.environment)}
        stored = await services.runs.update(record.id, lambda r: replace(r, environment=pinned))
        if len(scripts) > 1 and not stored.ended:
            await orders.publish(services, stored)
        return replace(record, environment=pinned)
    return record
