"""The gang's wire: each follower keeps one connection to the leader.

A frame is `HMAC-SHA256 in hex, a space, JSON`. Frames carry state, never a command to execute, and
the latest is sent again every few seconds, so any of them may be lost, late or repeated.
"""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import json
import os
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.wire import Assignment, Order, Report

HEARTBEAT = 4.9  # just under two of the agent's ticks
_SILENCE = 20.0
_CONNECT_SECONDS = 3.0
MAX_FRAME = 256 * 1024
MAX_STRANGERS = 64  # callers that have not shown the key, beyond one for each worker

Sent = TypeVar("Sent", Order, Report)
Heard = TypeVar("Heard", Order, Report)


def seal(run: Assignment, message: Order | Report) -> bytes:
    body = wire.encode([wire.VERSION, run.run_id, run.incarnation, type(message).__name__, message])
    return _signature(run, body) + b" " + body + b"\n"


def unseal(run: Assignment, kind: type[Heard], frame: bytes) -> Heard:
    signature, _, body = frame.rstrip(b"\n").partition(b" ")
    if not hmac.compare_digest(signature, _signature(run, body)):
        raise ValueError("not signed with this run's key")
    try:
        *heading, message = json.loads(body)
    except (TypeError, RecursionError):
        raise ValueError("not a message") from None
    if heading != [wire.VERSION, run.run_id, run.incarnation, kind.__name__]:
        raise ValueError("meant for another version, run or incarnation")
    return wire.decode(kind, message)


def _signature(run: Assignment, body: bytes) -> bytes:
    return hmac.new(run.key.encode(), body, "sha256").hexdigest().encode()


class Link(Generic[Sent, Heard]):
    def __init__(self, run: Assignment, hears: type[Heard], on_message: Callable[[Heard], None]):
        self._run = run
        self._hears: type[Heard] = hears
        self._on_message: Callable[[Heard], None] = on_message
        self._heard_at: dict[asyncio.StreamWriter, float] = {}
        self._peers: set[asyncio.StreamWriter] = set()
        self._strangers: dict[asyncio.StreamWriter, None] = {}  # the oldest first
        self._latest = b""
        self._sent_at = 0.0
        self.trouble = ""

    def send(self, message: Sent) -> None:
        self._latest = seal(self._run, message)
        self._broadcast()

    def heartbeat(self) -> None:
        now = time.monotonic()
        if now - self._sent_at >= HEARTBEAT:
            self._broadcast()
        for writer in [writer for writer, at in self._heard_at.items() if now - at > _SILENCE]:
            writer.transport.abort()

    def _broadcast(self) -> None:
        self._sent_at = time.monotonic()
        for peer in self._peers:
            if not peer.is_closing():
                peer.write(self._latest)

    async def lead(self) -> None:
        while True:
            try:
                server = await asyncio.start_server(
                    self._receive,
                    self._run.peers[0],
                    wire.GANG_PORT,
                    limit=MAX_FRAME,
                    backlog=1024,
                )
            except OSError as error:  # the last run's listener, or at boot the address, may be late
                self.trouble = f"cannot listen: {os.strerror(error.errno or 0)}"
                await asyncio.sleep(0.1)
                continue
            self.trouble = ""
            try:
                await asyncio.Future()
            finally:
                server.close()
                for writer in self._heard_at:
                    writer.close()

    async def follow(self) -> None:
        delay = 0.02
        while True:
            self.trouble = self.trouble or "no answer"
            try:
                opening = asyncio.open_connection(
                    self._run.peers[0], wire.GANG_PORT, limit=MAX_FRAME
                )
                reader, writer = await asyncio.wait_for(opening, _CONNECT_SECONDS)
            except (OSError, asyncio.TimeoutError) as error:
                self.trouble = (
                    "refused" if isinstance(error, ConnectionRefusedError) else "no answer"
                )
            else:
                self._admit(writer)
                await self._converse(reader, writer)
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, 1.0)

    def _admit(self, writer: asyncio.StreamWriter) -> None:
        if writer not in self._peers:
            self._strangers.pop(writer, None)
            self._peers.add(writer)
            writer.write(self._latest)

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Each caller may fill a buffer, so the oldest stranger makes way for a new one."""
        self._strangers[writer] = None
        if len(self._strangers) > len(self._run.peers) + MAX_STRANGERS:
            del self._strangers[oldest := next(iter(self._strangers))]
            oldest.transport.abort()
        try:
            await self._converse(reader, writer)
        finally:
            self._strangers.pop(writer, None)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._heard_at[writer] = time.monotonic()
        last: tuple[bytes, Heard] | None = None
        try:
            with contextlib.suppress(OSError, ValueError):
                while frame := await reader.readline():
                    if last is None or frame != last[0]:  # most frames are heartbeats
                        last = frame, unseal(self._run, self._hears, frame)
                    self._heard_at[writer], self.trouble = time.monotonic(), ""
                    self._admit(writer)  # a caller hears nothing until it has shown the key
                    self._on_message(last[1])
        finally:
            del self._heard_at[writer]
            self._peers.discard(writer)
            writer.close()
