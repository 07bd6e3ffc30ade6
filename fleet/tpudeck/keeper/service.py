"""The keeper's loop: tend every live run in the store, while it holds the keeper's lock."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from functools import partial

from tpudeck.agents import events
from tpudeck.agents.log_copy import catch_up
from tpudeck.agents.watch import RunWatch
from tpudeck.concurrency import cancel
from tpudeck.config.settings import Settings
from tpudeck.errors import DiskFull, TpudeckError
from tpudeck.keeper import collect, idle_slices, silence, spend
from tpudeck.keeper.delivery import ReadySliceWork
from tpudeck.model.runs import RunRecord
from tpudeck.recovery import heartbeat
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.recovery.loop import following
from tpudeck.run_state import changes, status
from tpudeck.services import Services
from tpudeck.slices import deferred
from tpudeck.store.runs import RunStore, latest_of_each

log = logging.getLogger(__name__)

_SCAN = 0.5
_SWEEP_EVERY = 300.0
_IDLE_SECONDS = 60.0
_AFTER_ERROR = 5.0
_SEE_OFF = 60.0


async def serve_until_signalled(settings: Settings, until_idle: bool) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.raiseExceptions = False  # its log may be on a full disk
    logging.getLogger("tpudeck").setLevel(logging.INFO)
    services = Services(settings)
    serving = asyncio.create_task(serve(services, _IDLE_SECONDS if until_idle else None))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await serving
    finally:
        await services.close()


async def serve(services: Services, idle_exit: float | None = None) -> None:
    """With `idle_exit`, returns once no run has been live for that many seconds."""
    process, services.archive.must_last = KeeperProcess(services.settings), True
    while True:
        await process.claim()
        log.info("serving as process %d", os.getpid())
        try:
            await _tend_all(services, idle_exit)
        finally:
            process.release()
        # A launch that saw our lock a moment ago has started no keeper, so look once more.
        if not (
            deferred.pending(services.settings)
            or await _live_runs(services.runs)
            or await idle_slices.is_needed(services)
        ):
            return


async def _live_runs(store: RunStore) -> list[RunRecord]:
    records = [r for r in await store.all() if store.is_own(r.bucket)]
    owed = {r.id for r in latest_of_each(records) if collect.is_owed(r) or silence.is_unsettled(r)}
    return [r for r in records if r.needs_cleanup or not r.ended or r.id in owed]


async def _tend_all(services: Services, idle_exit: float | None) -> None:
    tending: dict[str, asyncio.Task[None]] = {}
    needed = time.monotonic()
    beating = asyncio.create_task(heartbeat.beat(services, os.environ.get("TPUDECK_DEPLOYMENT")))
    sweeping = asyncio.create_task(_sweep(services))
    warming = asyncio.create_task(_warm_up(services))
    deleting = asyncio.create_task(deferred.attend(services))
    counting = asyncio.create_task(spend.keep_recording(services))
    guarding = asyncio.create_task(idle_slices.attend(services))
    try:
        while idle_exit is None or time.monotonic() - needed < idle_exit:
            tending = {run: task for run, task in tending.items() if not task.done()}
            for record in await _live_runs(services.runs):
                if record.id not in tending:
                    tending[record.id] = asyncio.create_task(_tend(services, record))
            if await services.database.return_to_disk():
                log.info("the disk has room again")
                await cancel(counting)  # its sums are those of the copy in memory
                counting = asyncio.create_task(spend.keep_recording(services))
            if (
                tending
                or deferred.pending(services.settings)
                or services.database.problem
                or services.runs.has_unsaved
            ):
                needed = time.monotonic()
            await asyncio.sleep(_SCAN)
    finally:
        await cancel(warming, beating, sweeping, deleting, counting, guarding, *tending.values())


async def _warm_up(services: Services) -> None:
    """SSH first, since a young run's logs are at stake; then what a recovery would wait for."""
    await services.workers()
    with contextlib.suppress(TpudeckError):
        for record in await _live_runs(services.runs):
            await services.providers.of_hosts(record.ref).warm_up()


async def _sweep(services: Services) -> None:
    """A queued slice of ours that goes after its run's end leaves a request, and a group parts."""
    while True:
        for record in await services.runs.current():
            slice = record.slice
            ours = slice.lineage and services.runs.is_own(record.bucket)
            if (
                ours
                and record.ended
                and slice.state != "deleting"
                and (slice.queued_resource or slice.has_parts)
            ):
                with contextlib.suppress(TpudeckError):
                    seen = await services.inventory.get(record.ref)
                    await services.runs.update(record.id, partial(changes.swept, seen=seen))
        await asyncio.sleep(_SWEEP_EVERY)


async def _see_off(watch: RunWatch) -> None:
    """Stay for a deletion that the hosts are about to make, so that history and ledger have it."""
    deadline = time.monotonic() + _SEE_OFF
    while time.monotonic() < deadline and watch.record.ended:
        record = watch.record
        torn_down = record.spec.teardown and record.status.state != "stopped"
        if record.slice.state != "ready" or not (torn_down or record.exhausted):
            return
        await watch.changed()


def _awaits_its_hosts(watch: RunWatch) -> bool:
    """A run that was ended unheard is left only to have its files copied, once all hosts answer."""
    record = watch.record
    reports = [answer.report for answer in status.on_the_run(record, watch.answers)]
    stopped = [report for report in reports if report and report.stopped]
    can_copy = len(stopped) == record.slice.hosts and collect.is_owed(record)
    return silence.is_unsettled(record) and not can_copy


async def _copy_last_lines(services: Services, watch: RunWatch) -> None:
    while any(isinstance(each, DiskFull) for each in await catch_up(services, watch.record)):
        await asyncio.sleep(_AFTER_ERROR)


async def _tend(services: Services, record: RunRecord) -> None:
    porter, copies = ReadySliceWork(services), services.runs.can_ssh(record)
    try:
        async with following(services, record, copy_logs=copies, keeper=porter) as watch:
            while watch.record.needs_cleanup or not watch.at_rest or _awaits_its_hosts(watch):
                await watch.changed()
            await events.note_leaderless_ending(services.archive, watch.record)
            if collect.is_owed(watch.record):
                await collect.secure(services, watch.record, watch.answers)
            elif copies:
                await _copy_last_lines(services, watch)
            await _see_off(watch)
            log.info("%s: %s", record.ref.name, watch.record.status.state)
    except Exception as error:  # one run's trouble must not end the care of the others
        log.error("%s: %s", record.ref.name, error, exc_info=not isinstance(error, TpudeckError))
        await asyncio.sleep(_AFTER_ERROR)
    finally:
        await porter.close()
