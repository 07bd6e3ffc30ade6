"""The agent's process: joins the worker to its socket, gang, runner and metadata server."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from dataclasses import replace
from typing import Any

from tpudeck_agent.daemon.host import RealHost
from tpudeck_agent.daemon.limits_child import Sentry
from tpudeck_agent.daemon.notice_child import Herald
from tpudeck_agent.daemon.relaunch import Intake
from tpudeck_agent.daemon.repair import mend
from tpudeck_agent.daemon.upload_child import Dispatcher
from tpudeck_agent.gang.link import Link
from tpudeck_agent.gang.worker import Worker
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import SOCKET, Layout
from tpudeck_agent.protocol.wire import Assignment, Order, Report, Status
from tpudeck_agent.system import files, metadata
from tpudeck_agent.system.health import HealthProbe
from tpudeck_agent.system.wakeup import Bell

_TICK = 0.5
_CALM_TICK = 2.5  # output, exits and orders all wake it; this is only for noticing silence
_BREATH = 0.01  # between steps, so that a flood of output is read in batches
_STEPS_EVERY = 1.0
_FAREWELL = 0.5
_EXTENSIONS = 10


def serve(layout: Layout, archive: str) -> None:
    mend(layout)
    asyncio.run(Daemon(layout, archive).run())


class Daemon:
    def __init__(self, layout: Layout, archive: str) -> None:
        bundle = os.path.dirname(archive)
        self._layout, self._bundle = layout, os.path.basename(bundle)
        self._woken = asyncio.Event()
        self._host = RealHost(layout, bundle)
        self._worker = Worker(self._host)
        self._herald = Herald(self._worker, layout, archive)
        self._couriers = Dispatcher(layout, archive)
        self._sentry = Sentry(self._worker, layout, archive, self._woken.set)
        self._health = HealthProbe(layout.root)
        self._watchers: set[asyncio.Future[None]] = set()
        self._change, self._landmarks = time.time_ns(), object()
        self._link: Link[Any, Any] | None = None
        self._linked: tuple[tuple[str, str], asyncio.Task[None]] | None = None
        self._sent: Order | Report | None = None
        self._gist: Order | Report | None = None
        self._sent_at = 0.0

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        files.lay_ballast(self._layout.root)
        bell = Bell(self._layout.agent_bell)
        loop.add_reader(bell.fd, self._on_bell, bell)
        loop.add_signal_handler(
            signal.SIGTERM, loop.call_later, _FAREWELL, self._leave, _EXTENSIONS
        )
        self._step()
        server = Intake(self._layout, self._status, self._assign, self._news, self._roll)
        await asyncio.start_unix_server(server.converse, SOCKET, limit=wire.MAX_FRAME)
        os.chmod(SOCKET, 0o600)
        await asyncio.gather(metadata.watch_preemption(self._hear_metadata), self._loop())

    def _leave(self, extensions: int) -> None:
        """At shutdown, there is a moment to pass on the trainer's last lines, and the notices."""
        if not (extensions and (self._herald.busy or self._couriers.busy)):
            os._exit(0)
        if extensions == _EXTENSIONS:
            self._couriers.close()
            self._change += 1  # it is waiting for one
            self._tell_watchers()
        asyncio.get_running_loop().call_later(_FAREWELL, self._leave, extensions - 1)

    def _on_bell(self, bell: Bell) -> None:
        bell.clear()
        self._woken.set()

    async def _loop(self) -> None:
        while True:
            self._woken.clear()
            if self._step():
                self._woken.set()
            delay = _CALM_TICK if self._is_calm() else _TICK
            tick = asyncio.get_running_loop().call_later(delay, self._woken.set)
            rested = time.monotonic() + _BREATH
            await self._woken.wait()
            tick.cancel()
            await asyncio.sleep(rested - time.monotonic())

    def _is_calm(self) -> bool:
        order, job = self._worker.memory.order, self._worker.job
        training = order is not None and order.phase == "running" and job.pid is not None
        return training or not (job.busy or (order and order.phase not in wire.ENDED))

    def _step(self) -> bool:
        try:
            again = self._worker.converge(time.monotonic(), time.time())
        except OSError as error:  # what could not be saved was not acted on; try again later
            print(f"could not save the agent's state: {error}", file=sys.stderr)
            again = False
        run, job = self._worker.memory.run, self._worker.job
        self._health.attend(job.busy and not (run and run.watches(job.progress.attempt)))
        if (order := self._worker.memory.order) and order.phase in wire.ENDED and not job.busy:
            self._host.dismiss_runner()
        self._herald.attend()
        self._sentry.attend()
        self._couriers.attend(self._worker.memory.run)
        self._tell_gang()
        self._tell_watchers()
        return again

    def _assign(self, run: Assignment) -> None:
        self._worker.assign(run)
        self._step()
        self._woken.set()

    def _hear_metadata(self, preempted: bool) -> None:
        self._worker.preempted = preempted
        self._woken.set()

    def _hear(self, message: Order | Report) -> None:
        if isinstance(message, Order):
            news = self._worker.hear_order(message, time.monotonic())
        else:
            news = self._worker.hear_report(message, time.monotonic())
        if news:
            self._woken.set()

    def _tell_gang(self) -> None:
        worker, run = self._worker, self._worker.memory.run
        if run is None:
            return
        if self._linked is None or self._linked[0] != (run.run_id, run.incarnation):
            if self._linked:
                self._linked[1].cancel()
            if run.worker == 0:
                self._link = Link(run, Report, self._hear)
            else:
                self._link = Link(run, Order, self._hear)
            task = asyncio.create_task(self._link.follow() if run.worker else self._link.lead())
            self._linked, self._sent, self._gist = ((run.run_id, run.incarnation), task), None, None
        assert self._link
        message = worker.report if run.worker else worker.memory.order
        if isinstance(message, Order) and worker.standing.reprieve:
            message = replace(message, reprieve=worker.standing.reprieve)
        if message is not None and message is not self._sent:
            gist = message.gist() if isinstance(message, Report) else message
            if gist != self._gist or time.monotonic() - self._sent_at >= _STEPS_EVERY:
                self._link.send(message)
                self._sent, self._gist, self._sent_at = message, gist, time.monotonic()
        self._link.heartbeat()

    def _tell_watchers(self) -> None:
        memory, report = self._worker.memory, self._worker.report
        landmarks = memory, report and report.gist()
        if landmarks != self._landmarks:
            self._change, self._landmarks = self._change + 1, landmarks
        for watcher in self._watchers:
            if not watcher.done():
                watcher.set_result(None)

    async def _news(self, timeout: float) -> None:
        self._watchers.add(watcher := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([watcher], timeout=timeout)
        finally:
            self._watchers.discard(watcher)

    def _roll(self) -> list[Report]:
        return self._worker.roll(time.monotonic())

    def _status(self) -> Status:
        memory = self._worker.memory
        return Status(
            bundle=self._bundle,
            disk=memory.disk,
            change=self._change,
            run_id=memory.run.run_id if memory.run else None,
            order=memory.order,
            report=self._worker.report,
            started=memory.started,
            pid=self._worker.job.pid,
            health=self._health.read(afresh=memory.run is None),
            outlook=memory.plan.outlook if memory.plan else memory.gave_up,
            link_trouble=self._link.trouble if self._link else "",
            spent=self._worker.spent,
            code=memory.run.code if memory.run else None,
        )
