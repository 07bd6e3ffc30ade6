"""Be OpenSSH's ProxyCommand: join this process's input and output to a worker's SSH server."""

import asyncio
import contextlib
import sys

import asyncssh

from tpudeck.concurrency import cancel
from tpudeck.config.settings import Settings
from tpudeck.errors import HostError
from tpudeck.hosts.keys import public_text
from tpudeck.hosts.ssh import SshPool, label
from tpudeck.hosts.ssh_config import key_alias, known_hosts
from tpudeck.hosts.ssh_errors import DIRECT
from tpudeck.hosts.tunnels import Reader, Writer, copy_to_fd, pump
from tpudeck.model.slices import Slice
from tpudeck.store.files import write_private

_CHUNK = 1 << 18


async def relay(settings: Settings, pool: SshPool, slice: Slice, worker: int, zoned: bool) -> None:
    connection, alias = await pool.connection(slice, worker), key_alias(slice, worker, zoned)
    verified = connection.get_server_host_key()
    assert verified, "only GSS key exchange has none"
    write_private(known_hosts(settings, alias), f"{alias} {public_text(verified)}\n".encode())
    reader: Reader
    writer: Writer
    route, endpoint = pool.routes.taken(slice), slice.endpoints[worker]
    try:
        if route in DIRECT:  # which spares the session a second encryption
            connection.close()
            address = getattr(endpoint, route)
            reader, writer = await asyncio.open_connection(address, settings.ssh_port)
        else:
            reader, writer = await connection.open_connection(endpoint.internal, settings.ssh_port)
    except (asyncssh.Error, OSError) as error:
        raise HostError(f"Could not pass ssh on to {label(slice, worker)}: {error}") from error
    inward = asyncio.StreamReader(_CHUNK)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(inward), sys.stdin.buffer
    )
    sending = asyncio.create_task(pump(inward, writer, writer))
    try:
        with contextlib.suppress(asyncssh.Error, OSError):  # ssh says that the connection ended
            await copy_to_fd(reader, 1)
    finally:
        await cancel(sending)
        writer.close()
