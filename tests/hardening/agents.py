"""Talk to an agent that a test has started, at its own socket."""

import json
import os
import socket

from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import SOCKET


def connect(root):
    """Through a descriptor of the folder, since a socket's path is limited to 108 bytes."""
    folder, agent = os.open(root, os.O_PATH), socket.socket(socket.AF_UNIX)
    try:
        agent.settimeout(60)
        agent.connect(f"/proc/self/fd/{folder}/{SOCKET}")
    except OSError:
        agent.close()
        raise
    finally:
        os.close(folder)
    return agent


def request(op, **fields):
    return wire.encode({"v": wire.VERSION, "id": 0, "op": op, **fields}) + b"\n"


def ask(root, op, **fields):
    with connect(root) as agent, agent.makefile("rb") as replies:
        agent.sendall(request(op, **fields))
        return json.loads(replies.readline())["result"]


def status(root):
    """None while no agent answers."""
    try:
        return wire.decode(wire.Status, ask(root, "status"))
    except (OSError, ValueError):
        return None
