"""Ask a zone whether it offers a type, has a name free, and what a reservation demands."""

import re
from contextlib import suppress

from tpudeck.cloud.compute import bodies, groups, instances, paths
from tpudeck.cloud.compute.calls import Calls
from tpudeck.cloud.compute.stored_specs import TPU_MACHINES, StoredSpec
from tpudeck.cloud.session import Json, each, suppress_status
from tpudeck.errors import AuthError, Conflict, InvalidInput, did_you_mean
from tpudeck.model.slices import SliceRef

_USUALLY_BOUND = "h200", "b200", *TPU_MACHINES
_RESERVATION = re.compile(r"(?:projects/([^/]+)/(?:zones/[^/]+/)?reservations/)?([^/]*)")


async def check_zone(calls: Calls, project: str, zone: str) -> None:
    zones = [found["name"] for found in await calls.items(f"projects/{project}/zones")]
    if zone not in zones:
        hint = did_you_mean(zone, zones) or " `gcloud compute zones list` shows them."
        raise InvalidInput(f"{project} has no zone called {zone!r}.{hint}")


async def is_offered(calls: Calls, ref: SliceRef, stored: StoredSpec) -> bool:
    async def look_up(path: str) -> Json | None:
        with suppress_status(400):  # its answer to an unknown zone
            return await calls.get(f"{paths.zone(ref)}/{path}")
        return None

    if not await look_up(f"machineTypes/{stored.machine_type}"):
        await check_zone(calls, ref.project, ref.zone)
        return False
    cards = await look_up("acceleratorTypes") if stored.chip == "t4" else None
    return cards is None or any(card["name"] == bodies.T4 for card in cards.get("items", ()))


async def require(calls: Calls, ref: SliceRef, stored: StoredSpec) -> None:
    if not await is_offered(calls, ref, stored):
        others = ", ".join(zone for zone in stored.hardware.zones if zone != ref.zone)
        raise InvalidInput(
            f"{ref.zone} does not offer {stored.accelerator} on Compute Engine."
            + (f" Try {stored.chip} in {others}." if others else "")
        )


async def require_free(calls: Calls, ref: SliceRef) -> None:
    """Refuse a name held by something that is not a slice, which `get` would not find."""
    vm, manager = await each(map(calls.get, (paths.instance(ref), paths.group(ref))))
    what = ""
    if vm and instances.is_gkes(vm):
        what = "a node of a GKE cluster"
    elif vm and instances.accelerator_of(vm) is None:
        what = "a VM without accelerators"
    elif manager and not groups.has_topology(manager):
        what = "an instance group that is not a TPU slice"
    if what:
        raise Conflict(
            f"{ref.name} in {ref.zone} is {what}, which tpudeck leaves alone. Choose another name."
        )


async def is_likely_bound(calls: Calls, ref: SliceRef, stored: StoredSpec) -> bool:
    """Guess whether its reservation needs RESERVATION_BOUND, which other reservations refuse.

    Dense and calendar-mode ones do. v1 of the API shows the first kind, but not the second.
    """
    named = _RESERVATION.match(stored.reservation or "")
    assert named
    path = f"projects/{named[1] or ref.project}/zones/{ref.zone}/reservations/{named[2]}"
    with suppress(AuthError):  # one that another project shares can be used without being read
        if (found := await calls.get(path)) and found.get("deploymentType") == "DENSE":
            return True
    return stored.chip in _USUALLY_BOUND
