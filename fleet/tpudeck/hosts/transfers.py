"""Copy files to and from workers. A relative path on a host starts from the run's folder."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import asyncssh

from tpudeck.errors import HostError, InvalidInput, NotFound, TpudeckError
from tpudeck.hosts.local_files import Destination, Progress, listing, replacing
from tpudeck.hosts.ssh import SshPool, label, text
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice
from tpudeck_agent.standalone import transfer

_UPLOADS = 8


async def upload(
    pool: SshPool, slice: Slice, workers: Sequence[int], local: str | Path, remote: str, say: Say
) -> None:
    listed = listing(local)
    progress = Progress("Sent", sum(entry.get("size", 0) for entry in listed) * len(workers), say)
    slots = asyncio.Semaphore(_UPLOADS)

    async def one(worker: int) -> None:
        async with slots, _remote_end(pool, slice, worker, "receive", remote) as process:
            for entry in listed:
                process.stdin.write(transfer.line({**entry, "path": None}))
                for data in transfer.contents(entry):
                    process.stdin.write(data)
                    await process.stdin.drain()
                    progress.add(len(data))

    for outcome in await asyncio.gather(*map(one, workers), return_exceptions=True):
        if outcome:
            raise outcome


async def receive(
    pool: SshPool,
    slice: Slice,
    worker: int,
    paths: Sequence[str],
    destination: Destination,
    say: Say,
) -> list[Path]:
    """Put each path, or what it matches, in the destination under its last name.

    Returns the files. Paths that do not exist raise NotFound, once the others are in.
    """
    written = []
    async with _remote_end(pool, slice, worker, "send", *paths) as process:
        await process.stdout.readuntil(transfer.MARK)
        plan = json.loads(await process.stdout.readline())
        progress = Progress("Received", plan["total"], say)
        for _ in range(plan["count"]):
            entry = json.loads(await process.stdout.readline())
            path = destination.place(entry["name"], entry["path"])
            if "size" in entry:
                await _write(process.stdout, entry, path, progress)
                written.append(path)
            else:
                path.mkdir(parents=True, exist_ok=True)
    if missing := plan["missing"]:
        rest = f" The rest is in {destination.folder}." if written else ""
        raise NotFound(
            f"{label(slice, worker)} has no {', '.join(missing)}. Paths start from ~/workdir.{rest}"
        )
    return written


async def _write(
    stream: asyncssh.SSHReader[bytes], entry: dict[str, Any], path: Path, progress: Progress
) -> None:
    left = entry["size"]
    with replacing(path) as draft, draft.open("xb") as file:
        while left > 0:
            left -= (size := file.write(await stream.readexactly(min(left, transfer.CHUNK))))
            progress.add(size)
        draft.chmod(entry["mode"] & 0o755 | 0o600)


@contextlib.asynccontextmanager
async def _remote_end(
    pool: SshPool, slice: Slice, worker: int, *arguments: str
) -> AsyncIterator[asyncssh.SSHClientProcess[bytes]]:
    """Run the agent's transfer program, which is sent as source so that no agent is needed."""
    who, source = label(slice, worker), Path(transfer.__file__).read_text()
    command = shlex.join(["python3", "-I", "-S", "-c", source, *arguments])
    cut_short = False
    try:
        with contextlib.closing(await pool.start(slice, worker, command)) as process:
            try:
                yield process
                process.stdin.write_eof()
            except (asyncio.IncompleteReadError, ConnectionError, json.JSONDecodeError):
                cut_short = True
            async with asyncio.timeout(5 if cut_short else None):
                done = await process.wait()
    except (asyncssh.Error, TimeoutError) as error:
        raise HostError(f"Lost the connection to {who}: {error}. Try again.") from error
    except UnicodeError:
        raise InvalidInput("A path is not UTF-8. Name the folder above it instead.") from None
    except OSError as error:
        raise TpudeckError(f"Could not copy on this machine: {error}.") from error
    if done.returncode != 0 or cut_short:
        said = text(done.stderr)[-400:] or "it was cut short"
        raise HostError(f"The copy failed on {who}: {said}.")
