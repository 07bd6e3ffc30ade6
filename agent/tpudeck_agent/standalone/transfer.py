"""The host's end of a file transfer. It is sent as the text of a command, so it needs no agent.

A stream is MARK, then for each entry a line of JSON and, for a file, its bytes. Names are relative.
"""

from __future__ import annotations

import glob
import json
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

MARK = b"\ntpudeck-ferry-1\n"  # whatever comes before it is a greeting from .bashrc
CHUNK = 256 * 1024


def entries(path: str, name: str, above: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Walk a path, following links. Devices, sockets, broken links and loops are left out."""
    if os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        yield {"path": path, "name": name}
        for child in sorted(os.listdir(path)):
            yield from entries(os.path.join(path, child), f"{name}/{child}", (*above, real))
    elif os.path.isfile(path):
        found = os.stat(path)
        size, mode = found.st_size, stat.S_IMODE(found.st_mode)
        yield {"path": path, "name": name, "size": size, "mode": mode}


def contents(entry: dict[str, Any]) -> Iterator[bytes]:
    """Yield as many bytes as were announced, even of a file that grows."""
    left = entry.get("size", 0)
    if left:
        with open(entry["path"], "rb") as file:
            while left:
                if not (data := file.read(min(left, CHUNK))):
                    raise OSError(f"{entry['path']} shrank while it was being copied")
                left -= len(data)
                yield data


def line(content: object) -> bytes:
    return json.dumps(content).encode() + b"\n"


def _located(path: str) -> str:
    return os.path.join(os.path.expanduser("~/workdir"), os.path.expanduser(path))


def matches(pattern: str) -> list[str]:
    """Return the path if it exists, and else what it matches as a glob, from the run's folder."""
    if os.path.exists(path := _located(pattern)):
        return [path]
    return sorted(glob.glob(os.path.join(glob.escape(_located("")), os.path.expanduser(pattern))))


def _send(patterns: list[str]) -> None:
    listed, missing = [], []
    for pattern in patterns:
        paths = matches(pattern)
        found = [e for p in paths for e in entries(p, os.path.basename(os.path.abspath(p)))]
        listed += found
        if not found:
            missing.append(pattern)
    out = sys.stdout.buffer
    total = sum(entry.get("size", 0) for entry in listed)
    out.write(MARK + line({"count": len(listed), "total": total, "missing": missing}))
    for entry in listed:
        out.write(line(entry))
        out.writelines(contents(entry))
    out.flush()


def _receive(target: str) -> None:
    """Write as `cp -r` does: into a folder that exists or ends in a slash, else by that name."""
    source, path = sys.stdin.buffer, _located(target)
    inside = target.endswith("/") or os.path.isdir(path)
    while header := source.readline():
        entry = json.loads(header)
        below = entry["name"] if inside else entry["name"].partition("/")[2]
        there = os.path.join(path, below) if below else path
        os.makedirs(os.path.dirname(there) if "size" in entry else there, exist_ok=True)
        if "size" in entry:
            draft, left = f"{there}.{os.getpid()}.part", entry["size"]
            with open(draft, "wb") as file:
                while left and (data := source.read(min(left, CHUNK))):
                    left -= file.write(data)
            if left:
                os.unlink(draft)
                sys.exit("the transfer was cut short")
            os.chmod(draft, entry["mode"])
            os.replace(draft, there)


if __name__ == "__main__":
    try:
        _send(sys.argv[2:]) if sys.argv[1] == "send" else _receive(sys.argv[2])
    except OSError as error:
        sys.exit(str(error))
