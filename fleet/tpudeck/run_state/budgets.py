"""Count what a run has spent of its budget, and pass the rest to a slice that replaces its own."""

from msgspec.structs import replace

from tpudeck.model.runs import Budget, RunRecord
from tpudeck.model.slices import Slice
from tpudeck.run_state.changes import with_observed_slice
from tpudeck.run_state.status import having_spent


def spent_if_over(record: RunRecord, now: float) -> RunRecord:
    """Mark the budget as spent if it is by now. For when no host is counting."""
    spent = record.spent(now) or 0.0
    over = record.budget is not None and spent >= record.budget.budget
    return having_spent(record, spent, now) if over and not record.exhausted else record


def promised_to(record: RunRecord, lineage: str, rates: dict[str, float], now: float) -> RunRecord:
    """Promise what is left to the next slice of this lineage."""
    assert record.budget
    budget, spent = record.budget.budget, record.budget.spent
    left = Budget(budget, rates, spent, spent, now, now, owed_to=lineage)
    return replace(record, budget=left, stopped=True, deleting=False, needs_cleanup=False)


def on_promised_slice(record: RunRecord, seen: Slice | None) -> RunRecord:
    owed_to = record.budget.owed_to if record.budget else ""
    if seen and not record.belongs_on(seen) and seen.lineage == owed_to:
        return replace(
            record,
            slice=seen,
            status=replace(record.status, serial=0, disk=""),
            previous_disk=record.status.disk or record.previous_disk,
            peers=(),
            replaces=(),
            lease=None,
        )
    return with_observed_slice(record, seen)


def promise_kept(record: RunRecord) -> RunRecord:
    return replace(record, budget=record.budget and replace(record.budget, owed_to=""))
