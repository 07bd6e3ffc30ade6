"""What people ask of a run: to restart, to stop, or to have its slice replaced or deleted."""

from msgspec.structs import replace

from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.run_state.changes import new_recovery
from tpudeck.run_state.status import with_state

_SERIAL_GAP = 2000  # orders that the old gang may have given since it was last heard


def restart(record: RunRecord) -> RunRecord:
    """Ask for another attempt. A multislice whose hosts have new addresses forms a new gang."""
    if record.peers and (peers := record.slice.swappable_peers) != record.peers:
        latest = max(record.status.serial, record.first_serial)
        record = replace(record, peers=peers, first_serial=latest + _SERIAL_GAP)
    return with_state(_next_epoch(record), "restarting", "a restart was requested")


def new_slice(record: RunRecord, old: Slice) -> RunRecord:
    record = replace(_next_epoch(record), recovery=new_recovery(old, requested=True))
    return with_state(record, "recovering", "a new slice was requested")


def _next_epoch(record: RunRecord) -> RunRecord:
    return replace(
        record, epoch=record.epoch + 1, stopped=False, deleting=False, needs_cleanup=False
    )


def stop(record: RunRecord) -> RunRecord:
    """Ask the run to stop. That calls off a requested recreation which no keeper has taken up."""
    untouched = record.slice.state == "ready" and not record.lease
    return replace(record, stopped=True, recovery=None if untouched else record.recovery)


def stay_ended(record: RunRecord, slice: Slice) -> RunRecord:
    """Keep the agents of a VM that has been started again from starting its ended run."""
    return replace(record, slice=slice, stopped=True)


def delete_slice(record: RunRecord) -> RunRecord:
    return replace(record, deleting=True)


def keep_slice(record: RunRecord) -> RunRecord:
    return replace(record, deleting=False)
