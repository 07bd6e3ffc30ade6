"""Enforce a deadline on a slice whose agents do not answer, and so cannot enforce one."""

import logging
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from tpudeck import clock
from tpudeck.agents import bootstrap, bucket_status, events
from tpudeck.agents.delivery import deliver
from tpudeck.agents.watch import RunWatch
from tpudeck.errors import CloudError, DiskFull, HostError
from tpudeck.hosts import probe
from tpudeck.keeper import silence
from tpudeck.keeper.silence import Finding, Silence
from tpudeck.model.runs import RunRecord
from tpudeck.recovery.decide import SendRun, Step, Wait
from tpudeck.run_state import budgets, changes
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Status

log = logging.getLogger(__name__)

_LONGEST_TICK = 30.0  # a longer gap between two steps was a sleep
_STOP_PATIENCE = 15.0
_DELETE_AGAIN = 20.0


class Deadline:
    def __init__(self, services: Services) -> None:
        self._services, self._ticked = services, clock.uptime()
        self._subject: object = None
        self._relayed: list[Status] = []
        self._may_delete = False
        self._reset()

    def take_consent(self) -> bool:
        """Whether the reconciler's next step may delete the slice. It is given once."""
        consent, self._may_delete = self._may_delete, False
        return consent

    async def tick(self, watch: RunWatch, record: RunRecord, step: Step) -> None:
        now = clock.uptime()
        passed, self._ticked = min(now - self._ticked, _LONGEST_TICK), now
        if isinstance(step, Wait) and step.blind:
            return
        subject = record.slice.incarnation, record.slice.state, record.epoch, record.ended
        if subject != self._subject:
            self._subject, passed = subject, 0
            self._reset()
        self._lasted += passed
        with suppress(CloudError, DiskFull):  # the store failed; a later tick tries again
            if silence.is_unsettled(record):
                await self._after_unheard_ending(watch, record)
            elif not isinstance(step, SendRun) or self._has_news(watch):
                self._reset()
            elif self._lasted >= self._next_try and silence.is_due(record, self._lasted):
                await self._examine_hosts(watch, record)

    def _reset(self) -> None:
        self._lasted = self._next_try = self._wrote_at = 0.0
        self._restarted = False

    def _has_news(self, watch: RunWatch) -> bool:
        """Whether an agent was heard. Only a new bucket status counts: each lasts minutes."""
        relayed = [answer for answer in watch.answers.values() if isinstance(answer, Status)]
        before, self._relayed = self._relayed, relayed
        return watch.hears_an_agent or (bool(relayed) and relayed != before)

    async def _examine_hosts(self, watch: RunWatch, record: RunRecord) -> None:
        services, pause = self._services, silence.patience(record)
        self._next_try, jobs = self._lasted + pause, []
        if can_ssh := services.runs.can_ssh(record):
            jobs = await probe.jobs((await services.workers()).ssh, record.slice, record.id, pause)
        if "writing" in jobs:
            self._wrote_at = self._lasted
        age = await bucket_status.age(services.runs, record)
        quiet_for = self._lasted - self._wrote_at
        found = Silence(self._lasted, self._restarted, quiet_for, tuple(jobs), age, can_ssh)
        finding = "wait" if watch.hears_an_agent else silence.judge(record, found)
        log.info("%s: no agent has answered for %.0fs: %s", record.ref.name, found.lasted, finding)
        if finding == "restart":
            await self._restart_agents(record)
            text = "No agent answered, so each was restarted. The trainer was left as it is"
            await events.note(services, record, "agents", text, by="keeper")
        elif finding != "wait":
            await self._end(record, finding)

    async def _restart_agents(self, record: RunRecord) -> None:
        self._restarted = True
        await probe.restart_agents((await self._services.workers()).ssh, record.slice)

    async def _end(self, record: RunRecord, finding: Finding) -> None:
        def end(stored: RunRecord) -> RunRecord:
            if changes.basis(stored) != changes.basis(record):
                return stored
            return silence.ending(budgets.spent_if_over(stored, clock.now()), finding)

        ended = await self._services.runs.update(record.id, end)
        if not silence.is_unsettled(ended):
            return
        status, once = ended.status, f"{events.UNHEARD}{ended.epoch}"
        kind = "budget" if ended.exhausted else "stopped"
        text, verdict = f"The run stopped: {status.reason}", None
        if status.state == "failed" and status.failure:
            kind, verdict = "failed", status.failure.verdict
            text = f"{status.reason}. The run has ended"
        await events.note(self._services, ended, kind, text, verdict, once, "keeper")

    async def _after_unheard_ending(self, watch: RunWatch, record: RunRecord) -> None:
        """Stop any host that comes back, and let it save what it holds before it is deleted."""
        runs = self._services.runs
        latest = await runs.on(record.slice)
        if latest is None or latest.id != record.id:
            return await self._mark_settled(record)
        can_ssh = runs.can_ssh(record)
        if not self._restarted and (watch.answers or not can_ssh):
            await bootstrap.publish(runs, replace(record, stopped=True))
            self._restarted = True
            if can_ssh and not watch.hears_an_agent:
                await self._restart_agents(record)
                await self._stop(record, range(len(record.slice.endpoints)))
        if not watch.hears_an_agent and budgets.spent_if_over(record, clock.now()) != record:
            record = await runs.update(record.id, lambda r: budgets.spent_if_over(r, clock.now()))
        match silence.aftermath(record, watch.answers, self._lasted):
            case "stop" if can_ssh:
                heard = [w for w, answer in watch.answers.items() if isinstance(answer, Status)]
                await self._stop(record, heard)
            case "delete" if self._lasted >= self._next_try:
                self._may_delete, self._next_try = True, self._lasted + _DELETE_AGAIN
            case "keep":
                await self._tell_it_is_billed(record)
            case "settled":
                await self._mark_settled(record)
        return None

    async def _stop(self, record: RunRecord, workers: Collection[int]) -> None:
        with suppress(HostError):
            await deliver(self._services, replace(record, stopped=True), workers, _STOP_PATIENCE)

    async def _mark_settled(self, record: RunRecord) -> None:
        await self._services.runs.update(record.id, lambda r: changes.settled(r, record.epoch))

    async def _tell_it_is_billed(self, record: RunRecord) -> None:
        text = "The slice is still billed"
        if record.spec.teardown and record.spec.collect:
            text += ", since the files to be collected are only on its silent hosts"
        text += f". `tpudeck down {record.ref.name}` deletes it"
        once = f"billed.{record.epoch}"
        await events.note(self._services, record, "idle", text, once=once, by="keeper")
