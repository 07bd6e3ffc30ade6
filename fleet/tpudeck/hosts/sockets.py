"""A socket that leads to an SSH server: dialled, or joined to a program that tunnels."""

import asyncio
import contextlib
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import IO

from tpudeck.concurrency import in_thread

DIAL_SECONDS = 10
_PROGRAM_SECONDS = 45  # IAP takes about 30 to report a firewall
_CHUNK = 1 << 18


class ProgramFailed(Exception):
    """The tunnel's program failed. The message is what it printed."""


async def dial(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    sock.setblocking(False)
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            await asyncio.get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock


async def through(command: Sequence[str], variables: Mapping[str, str]) -> socket.socket:
    """Start the program, and return once the server has spoken. Closing the socket ends it.

    It gets two pipes and not the socket itself, since gcloud makes its input non-blocking, which
    on one socket would break its output.
    """
    with tempfile.TemporaryFile() as stderr:
        try:
            program = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **variables},
                start_new_session=True,  # so that it can neither prompt nor take a Ctrl-C
            )
        except OSError as error:
            raise ProgramFailed(f"{command[0]}: {error.strerror}") from None
        ours, theirs = socket.socketpair()
        threading.Thread(target=_feed, args=(program, theirs), daemon=True).start()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROGRAM_SECONDS):
                    if await in_thread(lambda: ours.recv(1, socket.MSG_PEEK)):
                        ours.setblocking(False)
                        return ours
            stderr.seek(0)
            said = " ".join(stderr.read(1 << 16).decode(errors="replace").split())
            raise ProgramFailed(said[-400:] or "it gave no answer")
        except BaseException:
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)  # closing alone would not wake the thread
            ours.close()
            raise


def _feed(program: subprocess.Popen[bytes], sock: socket.socket) -> None:
    """Feed the program, then end it. This is a thread, so it works after the event loop is gone."""
    assert program.stdin and program.stdout
    inward = threading.Thread(target=_drain, args=(program.stdout, sock), daemon=True)
    inward.start()
    with sock, program:
        with contextlib.suppress(OSError):
            while data := sock.recv(_CHUNK):
                while data:
                    data = data[program.stdin.write(data) :]
        program.stdin.close()
        program.terminate()
        inward.join()


def _drain(output: IO[bytes], sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := output.read(_CHUNK):
            sock.sendall(data)
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
