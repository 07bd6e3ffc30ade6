#!/usr/bin/env python3
"""Run debugpy's adapter on a worker, and drop connections from the worker's other users.

debugpy takes no password, and runs any code for whoever attaches. It starts this file in the place
of Python, with the adapter's folder and arguments. The user's Python, which runs it, may be old.
"""

from __future__ import annotations

import os
import runpy
import socket
import sys
from typing import Any

_accept = socket.socket.accept


def _accept_own(listener: socket.socket) -> tuple[socket.socket, Any]:
    while True:
        connection, caller = _accept(listener)
        if _is_own(caller, connection.getsockname()):
            return connection, caller
        connection.close()


def _is_own(caller: tuple[str, int], called: tuple[str, int]) -> bool:
    """Whether this user holds the caller's socket. One that is closed has no inode, and uid 0."""
    wanted = _as_listed(*caller), _as_listed(*called), str(os.getuid())
    with open("/proc/net/tcp") as table:
        rows = map(str.split, table)
        return any((row[1], row[2], row[7]) == wanted and row[9] != "0" for row in rows)


def _as_listed(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


if __name__ == "__main__":
    socket.socket.accept = _accept_own  # type: ignore[method-assign,assignment]
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
