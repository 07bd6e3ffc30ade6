"""Synced code is a stack of archives: a whole folder, and above it what each edit changed.

Each is a tar.gz named by its SHA-256. One that is not the lowest begins with a HEADER.
"""

from __future__ import annotations

import json
import tarfile

HEADER = ".git/tpudeck-layer"  # a name that is never synced


def header(archive: tarfile.TarFile) -> dict[str, list[str]]:
    """The digests `below` it, lowest first, and the names that it has `removed` from them."""
    first = next(iter(archive), None)
    file = archive.extractfile(first) if first and first.name == HEADER else None
    return json.load(file) if file else {"below": [], "removed": []}


def stack(path: str, digest: str) -> list[str]:
    """Lowest first, and ending with this one."""
    with tarfile.open(path, "r:gz") as archive:
        return [*header(archive)["below"], digest]
