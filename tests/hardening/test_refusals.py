"""What an agent refuses, at its socket and at the gang's port, costs its run nothing."""

import contextlib
import json
import os
import socket
import subprocess
from dataclasses import replace

import pytest

from tests.faults.conftest import box as box
from tests.hardening import agents
from tests.support.waiting import eventually
from tpudeck_agent.gang import link
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import SOCKET

NOBODY = 65534
CALLER = f"""
import socket
agent = socket.socket(socket.AF_UNIX)
try:
    agent.connect({SOCKET!r})
    print(agent.makefile().readline())
except PermissionError as error:
    print(error)
"""


def said_to(connection, frame):
    """All that comes back before the other end hangs up."""
    heard = b""
    with connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(frame)
        with contextlib.suppress(ConnectionError):
            while data := connection.recv(65536):
                heard += data
    return heard


def check_the_socket(root, run):
    for frame, complaint in [
        (b"x" * (wire.MAX_FRAME + 1), f"at most {wire.MAX_FRAME} bytes"),
        *((junk + b"\n", "one JSON object") for junk in (b"\xff\0", b"null", b"[" * 10**5)),
    ]:
        assert complaint in json.loads(said_to(agents.connect(root), frame))["error"]
    other = replace(run, run_id="other", replaces=(run.run_id,))
    with agents.connect(root) as agent, agent.makefile("rb") as replies:
        for frame, complaint in [
            (b"{}\n", "has no 'v'"),
            (agents.request("status", v=99), "speaks version"),
            (agents.request("exec"), "does not know"),
            (agents.request("status", wait=10**400), "not a valid"),
            (agents.request("journal", run_id="../..", after=0), "not a run's id"),
            (agents.request("journal", run_id=run.run_id, after="0"), "not a valid"),
            (agents.request("assign", run=[]), "not a valid Assignment"),
            (agents.request("assign", run=replace(other, peers=())), "not among"),
            (agents.request("assign", run=replace(other, run_id="../x")), "not a run's id"),
        ]:
            agent.sendall(frame)
            assert complaint in json.loads(replies.readline())["error"]


def check_the_gangs_port(run, report):
    def call():
        return socket.create_connection((run.peers[0], wire.GANG_PORT), timeout=15)

    # Believed, it would end the run.
    ending = replace(report, tick=(99, 0), stopped=True, exit=wire.Exit(1))
    for frame in (
        link.seal(replace(run, key="a guess"), ending),
        link.seal(replace(run, incarnation="an earlier one"), ending),
        link.seal(run, wire.Order(99, "stopped", 1)),
        wire.encode(ending) + b"\n",
        b"GET / HTTP/1.0\r\n\r\n",
        b"x" * (link.MAX_FRAME + 1),
    ):
        assert said_to(call(), frame) == b""
    with contextlib.ExitStack() as callers:
        first, *_ = [callers.enter_context(call()) for _ in range(link.MAX_STRANGERS + 3)]
        assert said_to(first, b"") == b""
        with call() as peer, peer.makefile("rb") as orders:  # the key still opens it
            peer.sendall(link.seal(run, report))
            assert link.unseal(run, wire.Order, orders.readline()).phase == "running"


async def undisturbed(box, roots, before):
    now = [agents.status(root) for root in roots]
    step = now[0].report.progress.step
    await eventually(lambda: agents.status(roots[0]).report.progress.step > step + 2, "more steps")
    for root, was in zip(roots, before, strict=True):
        status = agents.status(root)
        assert (status.pid, status.order, status.link_trouble) == (was.pid, was.order, "")
        assert status.report.tick[0] == was.report.tick[0]  # the agent has not been started again


async def test_bad_frames_a_peer_without_the_key_and_another_user_are_refused(box):
    await box.train()
    roots = [next(box.disk(worker).glob("home/*/.tpudeck")) for worker in (0, 1)]
    await eventually(lambda: all(agents.status(r).report.progress.step for r in roots), "steps")
    before = [agents.status(root) for root in roots]
    run = wire.decode(wire.Assignment, json.loads((roots[0] / "agent.json").read_text())["run"])
    check_the_socket(roots[0], run)
    check_the_gangs_port(run, before[1].report)
    await undisturbed(box, roots, before)

    if os.getuid() != 0 or not os.path.exists("/usr/bin/python3"):
        pytest.skip("all but another user was checked: that needs root, and /usr/bin/python3")

    def as_nobody():
        command = ["/usr/bin/python3", "-I", "-c", CALLER]
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "timeout": 60}
        return subprocess.check_output(command, cwd=roots[0], text=True, **options)

    assert "Permission denied" in as_nobody()
    roots[0].chmod(0o755)
    assert "Permission denied" in as_nobody()
    (roots[0] / SOCKET).chmod(0o666)
    assert "only its own user" in as_nobody()
    await undisturbed(box, roots, before)
