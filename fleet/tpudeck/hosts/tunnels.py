"""Carry connections from a port on this machine's loopback to a port on a worker's."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator

import asyncssh

from tpudeck.concurrency import cancel
from tpudeck.errors import Conflict, InvalidInput, TpudeckError
from tpudeck.hosts.ssh import SshPool, label
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice

_CHUNK = 65536

Reader = asyncio.StreamReader | asyncssh.SSHReader[bytes]
Writer = asyncio.StreamWriter | asyncssh.SSHWriter[bytes]


@contextlib.asynccontextmanager
async def tunnel(
    pool: SshPool, slice: Slice, worker: int, remote_port: int, local_port: int, say: Say
) -> AsyncIterator[int]:
    """Yield the local port. It outlives a dropped SSH connection, as each use asks the pool."""
    carrying: set[asyncio.Task[None]] = set()
    told = ""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal told
        try:
            far_reader, far_writer = await _open(pool, slice, worker, remote_port)
        except TpudeckError as error:
            if told != (told := str(error)):  # a browser tries many times
                say(told)
            return
        told = ""
        with contextlib.closing(far_writer):
            sending = asyncio.create_task(pump(reader, far_writer, writer))
            closed = asyncio.create_task(far_writer.wait_closed())
            try:
                await pump(far_reader, writer, far_writer)
                await asyncio.wait([sending, closed], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await cancel(sending, closed)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        carrying.add(task := asyncio.create_task(carry(reader, writer)))
        task.add_done_callback(carrying.discard)
        task.add_done_callback(lambda _: writer.close())

    try:
        server = await asyncio.start_server(accept, "127.0.0.1", local_port)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        why = "is in use" if taken else f"cannot be opened ({os.strerror(error.errno or 0)})"
        raise (Conflict if taken else InvalidInput)(
            f"Port {local_port} {why} on this machine. Give another, or 0 for a free one."
        ) from None
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        await cancel(*carrying)


async def _open(
    pool: SshPool, slice: Slice, worker: int, port: int
) -> tuple[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]]:
    connection, who = await pool.connection(slice, worker), label(slice, worker)
    try:
        return await connection.open_connection("localhost", port)
    except (asyncssh.Error, OSError) as error:
        if connection.is_closed():
            raise Conflict(f"Lost the connection to {who}. The tunnel will try again.") from error
        if getattr(error, "code", None) == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            raise Conflict(
                f"{who} forbids tunnels. Set AllowTcpForwarding yes in its sshd_config."
            ) from error
        raise Conflict(f"Nothing listens on port {port} of {who}. Start it there.") from error


async def copy_to_fd(source: Reader, fd: int) -> None:
    while data := await source.read(4 * _CHUNK):
        while data:
            data = data[os.write(fd, data) :]


async def pump(source: Reader, sink: Writer, back: Writer) -> None:
    """Copy to the sink, and pass the end on, as the other direction may have more to say."""
    try:
        while data := await source.read(_CHUNK):
            sink.write(data)
            await sink.drain()
        sink.write_eof()
    except (asyncssh.Error, OSError):
        sink.close()
        back.close()
