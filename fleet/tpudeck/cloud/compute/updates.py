"""Add tpudeck's key, labels and script to the VMs of a slice."""

from tpudeck.cloud.additions import fitted
from tpudeck.cloud.compute import bodies, instances
from tpudeck.cloud.compute.calls import Calls, deadline
from tpudeck.cloud.compute.paths import path_of
from tpudeck.cloud.session import Json, each, status_of
from tpudeck.errors import CloudError, Conflict
from tpudeck.model.slices import Fitting

_EDITS = 5
_STALE = 412


async def refit(calls: Calls, vms: list[Json], fitting: Fitting) -> bool:
    """Edit the VMs, and return whether any changed. The slice shows the first, so it goes last."""
    changed = await each(_refit(calls, vm, fitting) for vm in vms[1:])
    return await _refit(calls, vms[0], fitting) or any(changed)


async def _refit(calls: Calls, vm: Json, fitting: Fitting) -> bool:
    path = path_of(vm["selfLink"])
    for edit in range(_EDITS):
        has = {"labels": vm.get("labels", {}), "metadata": instances.metadata_of(vm)}
        wanted = fitted(has, fitting)
        if wanted != has:
            await calls.load()  # before a deadline is set, as it can take longer
        try:
            if wanted["metadata"] != has["metadata"]:
                body = bodies.items(wanted["metadata"])
                body["fingerprint"] = vm["metadata"]["fingerprint"]
                await calls.carry_out("set_metadata", path, deadline(), body=body)
            if wanted["labels"] != has["labels"]:
                body = {"labels": wanted["labels"], "labelFingerprint": vm["labelFingerprint"]}
                await calls.carry_out("set_labels", path, deadline(), body=body)
            return wanted != has or edit > 0
        except CloudError as error:
            now = await calls.get(path) if status_of(error) == _STALE else None
            if now is None or now["id"] != vm["id"] or now == vm:
                raise
            vm = now
    raise Conflict(f"Something else keeps changing {vm['name']}. Try again in a minute.")
