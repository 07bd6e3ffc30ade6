"""Copy a run's stored code, or files of it, to this machine."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tpudeck.code import packing
from tpudeck.concurrency import in_thread
from tpudeck.errors import InvalidInput, NotFound
from tpudeck.hosts.local_files import Destination
from tpudeck.launch import inputs
from tpudeck.model.runs import RunRecord
from tpudeck.runs.supervised import run_view
from tpudeck.store.runs import RunStore


async def unpack(store: RunStore, record: RunRecord, folder: Path) -> list[Path]:
    """Fill a new or empty folder with the code as the workers got it. Returns the files."""
    if not inputs.has_code(record):
        raise NotFound(f"{record.name} was launched without --sync, so it has no stored code.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} is not an empty folder. Name a new one for the code.")
    digest = await inputs.stored_code(store, record)
    await in_thread(lambda: packing.unpack(store, digest, folder))
    return _files_in(folder)


async def copy(
    store: RunStore, record: RunRecord, paths: Sequence[str], destination: Destination
) -> list[Path]:
    """Copy paths of a run that has left its slice, whose files may now be another run's."""
    written = []
    with tempfile.TemporaryDirectory(prefix="tpudeck-") as temporary:
        code = Path(temporary, "workdir").resolve()
        files = await unpack(store, record, code) if inputs.has_code(record) else []
        for path in paths:
            top = (code / path.removeprefix("~/workdir/")).resolve()
            found = [file for file in files if top == file or top in file.parents]
            if not (found and top.is_relative_to(code)):
                raise NotFound(_not_stored(record, path))
            for file in found:
                name = file.relative_to(top.parent).as_posix()
                written.append(target := destination.place(name, str(file)))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                shutil.copy(file, target, follow_symlinks=False)
    return written


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def _not_stored(record: RunRecord, path: str) -> str:
    where = run_view(record).collected_in
    hint = f" What it collected is in {where}." if where else " --collect keeps a run's own files."
    return f"{record.name} has left {record.ref.name}, and {path} is not in its stored code.{hint}"
