"""Join an SSH exec channel to the agent's private socket.

SSH can forward to a socket by itself, but a server may forbid it, and it cannot go through sudo.
"""

import os
import socket
import sys
import threading
import time

from tpudeck_agent.protocol.layout import SOCKET, Layout

_TIMEOUT = 5.0  # systemd may be restarting the agent


def relay(_: Layout) -> None:
    agent = connect()
    threading.Thread(target=_forward_requests, args=(agent,), daemon=True).start()
    try:
        while data := agent.recv(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


def connect() -> socket.socket:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        agent = socket.socket(socket.AF_UNIX)
        try:
            agent.connect(SOCKET)
        except OSError as error:
            agent.close()
            if time.monotonic() > deadline:
                sys.exit(
                    f"the agent is not running ({error.strerror});"
                    " `journalctl -u tpudeck-agent` on the host says why"
                )
            time.sleep(0.05)
        else:
            return agent


def _forward_requests(agent: socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            agent.sendall(data)
    finally:
        os._exit(0)
