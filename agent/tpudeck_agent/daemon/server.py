"""Answer the library on the agent's private socket.

A request is `{"v", "id", "op", ...}` and its reply `{"id", "result"}` or `{"id", "error"}`.
Requests may wait for news, and are answered in any order. Nothing is pushed, so a slow reader is
never flooded. A reply's `clock` says when the request came and when the reply left, by this host's
clock, so that the library can tell how far off it is. A frame that is no request at all gets an
error with a null id, and ends its connection.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import struct
import time
from collections.abc import Awaitable, Callable
from typing import Any

from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.protocol.layout import Layout

MAX_WAITING = 256  # requests of one connection; the next is read when one has been answered
_MAX_WAIT = 60.0
_MAX_COMPLAINT = 1000
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class Server:
    def __init__(
        self,
        layout: Layout,
        status: Callable[[], wire.Status],
        assign: Callable[[wire.Assignment], None],
        news: Callable[[float], Awaitable[None]],
        roll: Callable[[], list[wire.Report]],
    ) -> None:
        self._layout, self._status, self._assign, self._news = layout, status, assign, news
        self._roll = roll

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answering: set[asyncio.Task[None]] = set()
        cursors: list[journal.Reader] = []
        try:
            _require_owner(writer)
            while (request := await _next_request(reader)) is not None:
                task = asyncio.create_task(self._answer(request, cursors, writer))
                answering.add(task)
                task.add_done_callback(answering.discard)
                if len(answering) >= MAX_WAITING:
                    await asyncio.wait(answering, return_when=asyncio.FIRST_COMPLETED)
                await writer.drain()  # a caller that reads no replies is not read from either
        except ValueError as error:
            writer.write(wire.encode({"id": None, "error": str(error)}) + b"\n")
        except OSError:
            pass
        finally:
            for task in answering:
                task.cancel()
            writer.close()

    async def _answer(
        self, request: dict[str, Any], cursors: list[journal.Reader], writer: asyncio.StreamWriter
    ) -> None:
        came = time.time()
        number = request.get("id")
        reply: dict[str, object] = {"id": number if isinstance(number, int | str) else None}
        try:
            reply["result"] = await self._perform(request, cursors)
        except KeyError as error:
            reply["error"] = f"the request has no {error}"
        except (OSError, ValueError, TypeError, RecursionError) as error:
            reply["error"] = str(error)[:_MAX_COMPLAINT]
        reply["clock"] = came, time.time()
        if not writer.is_closing():
            writer.write(wire.encode(reply) + b"\n")

    async def _perform(self, request: dict[str, Any], cursors: list[journal.Reader]) -> object:
        if request["v"] != wire.VERSION:
            raise ValueError(f"the agent speaks version {wire.VERSION}, not {request['v']}")
        deadline = time.monotonic() + min(wire.decode(float, request.get("wait", 0)), _MAX_WAIT)
        match request["op"]:
            case "assign":
                self._assign(_assignment(request["run"]))
                return self._status()
            case "status":
                while self._status().change == request.get("since"):
                    if not await self._wait(deadline):
                        break
                return self._status()
            case "roll":
                return self._roll()
            case "journal_end":
                return journal.last_number(self._folder(request))
            case "journal":
                after = wire.decode(int, request["after"])
                cursor = self._cursor(cursors, self._folder(request), after)
                while not (records := cursor.read()) and await self._wait(deadline):
                    pass
                cursors[:] = [*cursors[-3:], cursor]
                return records
        raise ValueError(f"the agent does not know the request {request['op']!r}")

    def _folder(self, request: dict[str, Any]) -> str:
        return self._layout.journal(_run_id(request["run_id"]))

    def _cursor(self, cursors: list[journal.Reader], folder: str, after: int) -> journal.Reader:
        """Carry on from where the last request ended, rather than search the segment again."""
        for cursor in cursors:
            if (cursor.folder, cursor.after) == (folder, after):
                cursors.remove(cursor)
                return cursor
        return journal.Reader(folder, after)

    async def _wait(self, deadline: float) -> bool:
        if (left := deadline - time.monotonic()) > 0:
            await self._news(left)
        return left > 0


def _require_owner(writer: asyncio.StreamWriter) -> None:
    """The modes of the socket and its folder keep others out too, until someone loosens them."""
    caller = writer.get_extra_info("socket")
    credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(credentials)[1] not in (0, os.getuid()):
        raise ValueError("the agent answers only its own user; others need sudo")


async def _next_request(reader: asyncio.StreamReader) -> dict[str, Any] | None:
    try:
        frame = await reader.readline()
    except ValueError:
        raise ValueError(f"a request may have at most {wire.MAX_FRAME} bytes") from None
    if not frame:
        return None
    try:
        request = json.loads(frame)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ValueError("a request is one JSON object on one line")
    return request


def _run_id(named: object) -> str:
    """It becomes part of a path."""
    if not (isinstance(named, str) and named.isalnum()):
        raise ValueError(f"{named!r} is not a run's id")
    return named


def _assignment(data: object) -> wire.Assignment:
    """It is saved before it is acted on, so a senseless one would stop the agent at every start."""
    run = wire.decode(wire.Assignment, data)
    _run_id(run.run_id)
    if not 0 <= run.worker < len(run.peers):
        raise ValueError(f"worker {run.worker} is not among the run's {len(run.peers)} workers")
    if not (run.key and run.key.isascii()):
        raise ValueError("the run has no usable key")
    return run
