"""Find a way to each worker: at one of its addresses, or through one tunnel for its slice."""

import asyncio
import contextlib
import socket
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from tpudeck.concurrency import cancel
from tpudeck.config.login_source import on_compute_engine
from tpudeck.config.settings import Settings
from tpudeck.errors import HostError, TpudeckError
from tpudeck.hosts import sockets
from tpudeck.hosts.ssh_errors import DIRECT, Closed, Unreached, cause, combined
from tpudeck.model.slices import Slice
from tpudeck.store.files import write_private

Connection = asyncssh.SSHClientConnection
# Logs in over a socket, or through the connection to another worker.
LogIn = Callable[[socket.socket | Connection], Awaitable[Connection]]

_HEAD_START = 1.5  # a firewall says nothing, so the next route is tried beside a silent one
_KEEP_ROUTE = 120.0  # for so long a route that worked is the only one tried, as hosts do reboot
_TUNNEL_RETRY = 5.0


@dataclass
class _RouteState:
    """What is known of the way to one incarnation."""

    route: str | None = None
    latest: Connection | None = None  # with a tunnel, the one that the others go through
    failing_since: float | None = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    failures: dict[int, tuple[float, Exception]] = field(default_factory=dict)

    @property
    def gateway(self) -> Connection | None:
        tunnelled = self.route not in DIRECT and self.latest and not self.latest.is_closed()
        return self.latest if tunnelled else None


class Routes:
    def __init__(self, settings: Settings, name_of: sockets.VmName) -> None:
        self._settings, self._name_of = settings, name_of
        self._states: dict[str, _RouteState] = defaultdict(_RouteState)

    def taken(self, slice: Slice) -> str | None:
        return self._states[slice.incarnation].route

    async def connect(self, slice: Slice, worker: int, log_in: LogIn, known: bool) -> Connection:
        """Connect by whichever route answers first. `known` says that the host's key is known."""
        state = self._states[slice.incarnation]
        waiting = self._choices(slice, worker, known)
        running: dict[asyncio.Task[Connection], str] = {}
        answered: set[str] = set()
        failures: dict[str, Unreached] = {}
        try:
            while waiting or running:
                if waiting and answered.isdisjoint(running.values()):
                    attempt = self._attempt(waiting[0], slice, worker, log_in, answered)
                    running[asyncio.create_task(attempt)] = waiting.pop(0)
                pause, first = _HEAD_START if waiting else None, asyncio.FIRST_COMPLETED
                for task in (await asyncio.wait(running, timeout=pause, return_when=first))[0]:
                    route = running.pop(task)
                    try:
                        return task.result()
                    except Unreached as error:
                        failures[route] = error
                        waiting = [] if isinstance(error, Closed) else waiting
                    except asyncssh.HostKeyNotVerifiable:
                        if route != "internal" or not (waiting or running or "iap" in failures):
                            raise
                        # A private address may be in use on this machine's network too.
                        failures[route] = Unreached("Its internal address is another's here.")
        finally:
            await cancel(*running)
            for task in running:
                if not task.cancelled() and not task.exception():
                    task.result().abort()
        if state.latest is None or state.latest.is_closed():
            state.failing_since = state.failing_since or time.monotonic()
        raise combined(slice, worker, self._settings.ssh_port, failures)

    def _choices(self, slice: Slice, worker: int, known: bool) -> list[str]:
        settings, state = self._settings, self._states[slice.incarnation]
        if settings.ssh_route != "auto":
            return [settings.ssh_route]
        if settings.ssh_bastion:
            return ["bastion"]
        failing_for = time.monotonic() - state.failing_since if state.failing_since else 0
        if state.route and failing_for < _KEEP_ROUTE:
            return [state.route]
        possible = {
            "external": slice.endpoints[worker].external,
            "internal": known or on_compute_engine(),
            "iap": sockets.iap_is_available(),
        }
        last = self._last_route(slice)
        return sorted((r for r, is_open in possible.items() if is_open), key=lambda r: r != last)

    def _hint(self, slice: Slice) -> Path:
        """Return the file that notes which route last worked for slices like this."""
        kind = "external" if slice.endpoints[0].external else "internal"
        return self._settings.home / "ssh" / "routes" / f"{slice.ref.project}.{kind}"

    def _last_route(self, slice: Slice) -> str:
        try:
            return self._hint(slice).read_text()
        except (OSError, UnicodeError):
            return "external" if slice.endpoints[0].external else "internal"

    def _record_success(self, route: str, slice: Slice, connection: Connection) -> None:
        state = self._states[slice.incarnation]
        if state.route != route and self._last_route(slice) != route:
            with contextlib.suppress(TpudeckError):
                write_private(self._hint(slice), route.encode())
        state.route, state.latest, state.failing_since = route, connection, None

    async def _attempt(
        self, route: str, slice: Slice, worker: int, log_in: LogIn, answered: set[str]
    ) -> Connection:
        state, port = self._states[slice.incarnation], self._settings.ssh_port
        if route not in DIRECT:
            return await self._by_tunnel(route, slice, worker, log_in)
        if not (address := getattr(slice.endpoints[worker], route)):
            raise Unreached('It has no external address. Set ssh_route = "auto".', lasting=True)
        try:
            # Dial first, so that hosts that never answer do not use up the handshakes.
            sock = await sockets.dial(address, port)
        except OSError as error:
            closed = isinstance(error, ConnectionRefusedError) and route == "external"
            raise (Closed if closed else Unreached)(
                f"At {address}:{port}, {cause(error)}."
            ) from error
        answered.add(route)
        connection = await _logged_in(log_in, sock, f"At {address}:{port}")
        if not state.gateway:
            self._record_success(route, slice, connection)
        return connection

    async def _by_tunnel(self, route: str, slice: Slice, worker: int, log_in: LogIn) -> Connection:
        """Connect through the gateway, which is the first worker to answer, whichever that is."""
        state = self._states[slice.incarnation]
        async with state.opening:
            if not (gateway := state.gateway):
                since = time.monotonic() - _TUNNEL_RETRY
                recent = {w: error for w, (at, error) in state.failures.items() if at > since}
                lasting = any(getattr(error, "lasting", False) for error in recent.values())
                if worker in recent or lasting or len(recent) > 1:  # two speak for the slice
                    raise recent.get(worker) or recent.popitem()[1]
                try:
                    if route == "iap":
                        sock = await sockets.by_iap(self._settings, self._name_of, slice, worker)
                    else:
                        sock = await sockets.by_bastion(self._settings, slice, worker)
                    connection = await _logged_in(log_in, sock, "Through the tunnel")
                except (Unreached, HostError) as error:
                    state.failures[worker] = time.monotonic(), error
                    raise
                self._record_success(route, slice, connection)
                return connection
        return await _logged_in(log_in, gateway, "From the worker that has the tunnel")

    def forget_failures(self, slice: Slice) -> None:
        self._states[slice.incarnation].failures.clear()


async def _logged_in(log_in: LogIn, over: socket.socket | Connection, where: str) -> Connection:
    try:
        return await log_in(over)
    except asyncssh.HostKeyNotVerifiable:
        raise
    except (asyncssh.Error, OSError) as error:
        raise Unreached(f"{where}, {cause(error)}.") from error
