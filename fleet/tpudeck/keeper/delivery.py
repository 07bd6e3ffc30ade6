"""The keeper's work on a slice that is ready: hand its workers the run, and watch its leader."""

import asyncio
import logging
import time
from contextlib import suppress

from tpudeck.agents import events
from tpudeck.agents.delivery import deliver
from tpudeck.agents.watch import RunWatch
from tpudeck.concurrency import cancel
from tpudeck.errors import CloudError, HostError
from tpudeck.keeper.deadline import Deadline
from tpudeck.launch import inputs
from tpudeck.model.runs import RunRecord
from tpudeck.recovery.decide import Deliver, Step, Wait
from tpudeck.run_state import changes, status
from tpudeck.services import Services
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang import warnings
from tpudeck_agent.gang.outcome import headline

log = logging.getLogger(__name__)

_PIN_PATIENCE = 20.0
_LEADER_PATIENCE = 30.0
SILENCE_PATIENCE = 300.0
_STARTUP_PATIENCE = 120.0  # with a bucket the hosts help themselves, and SSH is only a fallback
_SILENT = Verdict(
    "peer_lost",
    None,
    "The slice is ready and billed, but none of its workers has been heard from",
    (),
    "wait",
    "Check SSH, or that its account can write to the bucket; or `tpudeck restart --recreate`.",
)


class ReadySliceWork:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._delivery: tuple[str, asyncio.Task[None]] | None = None
        self._deadline = Deadline(services)
        self._last_said = ""
        self._leader_seen = self._anyone_seen = self._unready = time.monotonic()

    async def __call__(self, watch: RunWatch, record: RunRecord, step: Step) -> None:
        """Called after each of the reconciler's steps."""
        trouble = step.reason if isinstance(step, Wait) and step.blind else ""
        if bool(trouble) != bool(
            record.keeper_error
        ):  # its login can be stale while a person's works
            await self._services.runs.observe(record, lambda r: changes.keeper_held_up(r, trouble))
        await self._deadline.tick(watch, record, step)
        if not isinstance(step, Deliver) or self._services.runs.known(record).ended:
            self._anyone_seen = self._unready = time.monotonic()
            return self._say(record, getattr(step, "reason", type(step).__name__.lower()))
        patient = record.bucket and time.monotonic() - self._unready < _STARTUP_PATIENCE
        if self._services.runs.can_ssh(record) and not patient:
            await self._deliver(watch, record)
        await self._pin(watch)
        await self._warn_if_no_worker_answers(watch, record)
        return await self._warn_if_leader_is_away(watch, record)

    def has_given_up(self) -> bool:
        return self._deadline.take_consent()

    async def close(self) -> None:
        if self._delivery:
            await cancel(self._delivery[1])

    async def _deliver(self, watch: RunWatch, record: RunRecord) -> None:
        """In the background, so that a slow upload does not delay the next look at the cloud."""
        incarnation = record.slice.incarnation
        if self._delivery and self._delivery[0] == incarnation and not self._delivery[1].done():
            return
        await self.close()
        answers = watch.answers if watch.record.slice.incarnation == incarnation else {}
        lacking = [w for w, answer in answers.items() if not status.is_informed(record, answer)]

        async def attempt() -> None:
            try:
                await deliver(self._services, record, lacking, patience=0)
            except HostError as error:
                self._say(record, str(error))
            else:
                self._say(record, f"gave the run to {len(lacking)} of its workers")

        if lacking:
            self._delivery = incarnation, asyncio.create_task(attempt())

    async def _pin(self, watch: RunWatch) -> None:
        """For a run that started with no launch waiting for it."""
        heard = self._services.runs.can_ssh(watch.record) and watch.busy
        if heard and inputs.is_unpinned(watch.record):
            with suppress(TimeoutError, CloudError):
                async with asyncio.timeout(_PIN_PATIENCE):
                    await inputs.pin(self._services, watch.record)

    async def _warn_if_leader_is_away(self, watch: RunWatch, record: RunRecord) -> None:
        """The leader sends the gang's notices, so it cannot send this one."""
        if not status.leader_is_away(record, watch.answers):
            self._leader_seen = time.monotonic()
        elif time.monotonic() - self._leader_seen > _LEADER_PATIENCE:
            away, once = warnings.missing([0]), f"away.{record.status.serial}"
            text = headline(away)
            await events.note(self._services, record, "stalled", text, away, once, "keeper")

    async def _warn_if_no_worker_answers(self, watch: RunWatch, record: RunRecord) -> None:
        """It is billed all the while. Silence alone ends nothing, so a person is told."""
        if status.on_the_run(record, watch.answers):
            self._anyone_seen = time.monotonic()
        elif (
            time.monotonic() - self._anyone_seen > SILENCE_PATIENCE
            and record.status.worry != _SILENT
        ):
            await self._services.runs.observe(record, lambda r: status.with_warning(r, _SILENT))
            once = f"silent.{record.slice.incarnation}.{record.status.serial}"
            text = headline(_SILENT)
            await events.note(self._services, record, "stalled", text, _SILENT, once, "keeper")

    def _say(self, record: RunRecord, what: str) -> None:
        if what != self._last_said:
            log.info("%s: %s", record.ref.name, what)
        self._last_said = what
