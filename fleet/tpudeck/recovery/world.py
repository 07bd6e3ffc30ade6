"""The real cloud, store and clocks behind a Reconciler."""

import math
import time
from typing import Any, cast

from msgspec.structs import replace

from tpudeck.agents import bucket_status, events, orders
from tpudeck.clock import now, uptime
from tpudeck.logs import metrics
from tpudeck.model.runs import RunRecord, RunState
from tpudeck.model.slices import Slice, SliceRef
from tpudeck.recovery import budget_from_ledger
from tpudeck.run_state import changes, status
from tpudeck.run_state.changes import End
from tpudeck.services import Services
from tpudeck.store.records import Change
from tpudeck_agent.gang.outcome import PREEMPTED
from tpudeck_agent.protocol.wire import ENDED, Past


class RealWorld:
    def __init__(self, services: Services, acts: bool) -> None:
        self._services, self._acts = services, acts
        self._repair_patience = math.inf  # the join timeout of the live run that was last read
        self._repair_began: float | None = None

    def clock(self) -> float:
        return uptime()

    def wall_time(self) -> float:
        return time.time()

    async def read(self, run_id: str) -> RunRecord:
        record = await self._services.runs.get(run_id, fresh=self._acts)
        self._repair_patience = math.inf if record.ended else record.spec.join_timeout
        return record

    async def update(self, record: RunRecord, change: Change) -> RunRecord:
        if self._acts:
            return await self._services.runs.update(record.id, change)
        return await self._services.runs.observe(record, change)

    async def look(self, ref: SliceRef) -> Slice | None:
        """Return the slice, as preempted if a repair has kept part of it idle for too long."""
        seen = await self._services.inventory.get(ref)
        if not (seen and seen.state == "repairing" and seen.partly_billed):
            self._repair_began = None
            return seen
        self._repair_began = self._repair_began or uptime()
        if uptime() - self._repair_began < self._repair_patience:
            return seen
        note = f"part of it was billed for {self._repair_patience:g} seconds without the rest"
        return replace(seen, state="preempted", note=note)

    async def other_runs(self, record: RunRecord) -> list[RunRecord]:
        records = await self._services.runs.all()
        return [other for other in records if other.ref == record.ref and other.id != record.id]

    async def finished(self, ref: SliceRef, operation: str) -> bool:
        return await self._services.providers.of(ref).finished(operation)

    async def delete(self, slice: Slice) -> object:
        return await self._services.providers.of(slice.ref).delete(slice)

    async def create(self, ref: SliceRef, blueprint: dict[str, Any], lineage: str) -> str:
        return await self._services.providers.of_hosts(ref).create(ref, blueprint, lineage)

    async def start(self, slice: Slice) -> str:
        return await self._services.providers.of_hosts(slice.ref).switch(slice, True)

    async def with_final_status(self, record: RunRecord, seen: Slice | None) -> RunRecord:
        answers = await bucket_status.read(self._services.runs, record, however_old=True)
        record = await budget_from_ledger.after_loss(
            self._services, record, seen, reported=bool(answers)
        )

        def change(record: RunRecord) -> RunRecord:
            record = status.observed(record, record.slice.incarnation, answers, now())
            # With a bucket, a successor trains without waiting for a keeper to adopt it.
            order = next((answer.order for answer in status.on_the_run(record, answers)), None)
            if record.recovery and order and order.phase in ENDED and order.epoch >= record.epoch:
                state = cast(RunState, order.phase)
                return changes.ending(record, End(state, order.reason), seen)
            return record

        return await self.update(record, change) if answers else record

    async def publish(self, record: RunRecord) -> None:
        await orders.publish(self._services.runs, record)

    async def past(self, record: RunRecord) -> Past:
        return await metrics.latest_progress(self._services.archive, record)

    async def note(self, record: RunRecord, kind: str, text: str, rule: str = "") -> None:
        services = self._services
        if not services.runs.is_own(record.bucket):
            return
        by = f"{services.settings.owner}'s keeper" if self._acts else "tpudeck"
        by = "Google" if kind == "preempted" else f"{by}: {rule}" if rule else by
        # A zone that stays full, or over quota, is worth one entry a recovery and not one a try.
        repeats = kind in ("refused", "quota", "creating")
        once = f"{kind}.{record.recoveries}.{record.epoch}.{record.ref.zone}" if repeats else None
        verdict = PREEMPTED if kind == "preempted" else None
        await events.note(services, record, kind, text, verdict, once, by)
