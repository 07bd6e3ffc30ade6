"""Copy a run's stored code, or files of it, to this machine."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tpudeck.code import packing
from tpudeck.concurrency import in_thread
from tpudeck.errors import InvalidInput, NotFound
from tpudeck.hosts.local_files import Destination, replacing
from tpudeck.launch import inputs
from tpudeck.model.runs import RunRecord
from tpudeck.runs.supervised import run_view
from tpudeck.store.runs import RunStore


async def unpack(store: RunStore, record: RunRecord, folder: Path) -> list[Path]:
    """Fill a new or empty folder with the code as the workers got it. Returns the files."""
    if not inputs.has_code(record):
        raise NotFound(f"{record.name} was launched without --sync, so it has no stored code.")
    digest = await inputs.stored_code(store, record)
    await in_thread(lambda: packing.unpack(store, digest, folder))
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


async def copy(
    store: RunStore, record: RunRecord, paths: Sequence[str], destination: Destination
) -> list[Path]:
    """Copy paths of a run that has left its slice, whose files may now be another run's.

    A link is copied as the file that it leads to, and left out unless that is in the code too.
    """
    written = []
    with tempfile.TemporaryDirectory(prefix="tpudeck-") as temporary:
        code = Path(temporary, "workdir").resolve()
        listed = await unpack(store, record, code) if inputs.has_code(record) else []
        files = [file for file in listed if file.is_file() and file.resolve().is_relative_to(code)]
        for path in paths:
            top = Path(os.path.normpath(code / path.removeprefix("~/workdir/")))
            found = [file for file in files if file.is_relative_to(top)]
            if not (found and top.is_relative_to(code)):
                raise NotFound(_not_stored(record, path))
            for file in found:
                target = destination.place(file.relative_to(top.parent).as_posix(), str(file))
                try:
                    with replacing(target) as draft:
                        shutil.copy(file, draft)
                except OSError as error:
                    raise InvalidInput(f"Cannot write {target}: {error.strerror}.") from None
                written.append(target)
    return written


def _not_stored(record: RunRecord, path: str) -> str:
    where = run_view(record).collected_in
    hint = f" What it collected is in {where}." if where else " --collect keeps a run's own files."
    return f"{record.name} has left {record.ref.name}, and {path} is not in its stored code.{hint}"
