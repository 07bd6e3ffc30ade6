"""Synced code is a stack of archives: a whole folder, and above it what each edit changed.

Each is a tar.gz named by its SHA-256. One that is not the lowest begins with a HEADER.
"""

import json
import tarfile

HEADER = ".git/tpudeck-layer"  # a name that is never synced


def header(archive: tarfile.TarFile) -> dict[str, list[str]]:
    """Return the digests `below` a layer, lowest first, and the names `removed` from them."""
    first = next(iter(archive), None)
    file = archive.extractfile(first) if first and first.name == HEADER else None
    return json.load(file) if file else {"below": [], "removed": []}


def stack(path: str, digest: str) -> list[str]:
    """Return the digests of a layer and of those below it, the lowest first."""
    with tarfile.open(path, "r:gz") as archive:
        return [*header(archive)["below"], digest]
