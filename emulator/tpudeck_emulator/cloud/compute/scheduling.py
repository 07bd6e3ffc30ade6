"""What Compute Engine demands of an instance's scheduling, and what it fills in."""

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud.compute.errors import bad_request, invalid_field
from tpudeck_emulator.cloud.compute.machine_types import MachineType
from tpudeck_emulator.cloud.status import Json

_DAY = 86400
_USUAL_PATIENCE, _MOST_PATIENCE = 90, 7200
_NEVER_ON_DEMAND = ("a3-ultragpu-8g", "a4-highgpu-8g")


def accept(request: Json, machine: MachineType, has_accelerators: bool) -> Json:
    given: Json = request.get("scheduling", {})
    model = given.get("provisioningModel", "STANDARD")
    is_spot = model == "SPOT" or given.get("preemptible", False)
    filled = {
        "automaticRestart": not is_spot and model != "FLEX_START",
        "onHostMaintenance": "TERMINATE" if is_spot else "MIGRATE",
        "provisioningModel": model,
        **({"instanceTerminationAction": "STOP"} if model == "SPOT" else {}),
        **given,
        "preemptible": is_spot,
    }
    _check_maintenance(filled, machine, has_accelerators)
    _check_model(filled, machine, has_accelerators, request.get("reservationAffinity", {}))
    _check_ending(filled)
    if "maxRunDuration" in filled:
        filled["maxRunDuration"] = {"seconds": str(run_limit(filled)), "nanos": 0}
    return filled


def run_limit(scheduling: Json) -> int:
    """In seconds, or zero for none."""
    return int(scheduling.get("maxRunDuration", {}).get("seconds", 0))


def patience(request: Json, scheduling: Json) -> int:
    """How many seconds an insert waits for capacity."""
    field = "resource.params.requestValidForDuration"
    is_flex = scheduling["provisioningModel"] == "FLEX_START"
    if (given := request.get("params", {}).get("requestValidForDuration")) is None:
        return _USUAL_PATIENCE if is_flex else 0
    seconds: int = given.get("seconds", 0)
    if not is_flex:
        raise invalid_field(field, seconds, "Only a FLEX_START instance waits for capacity.")
    if seconds and not _USUAL_PATIENCE <= seconds <= _MOST_PATIENCE:
        raise invalid_field(field, seconds, "Must be zero, or from 90 seconds to 2 hours.")
    return seconds


def _check_maintenance(filled: Json, machine: MachineType, has_accelerators: bool) -> None:
    field, is_spot = "resource.scheduling.onHostMaintenance", filled["preemptible"]
    migrates = (policy := filled["onHostMaintenance"]) == "MIGRATE"
    if migrates and has_accelerators:
        raise bad_request("Instances with guest accelerators do not support live migration.")
    if is_spot and (migrates or filled["automaticRestart"]):
        reason = "A preemptible instance must TERMINATE, and cannot have automaticRestart."
        raise invalid_field(field, policy, reason)
    if machine.series == "e2" and not (migrates or is_spot):
        raise invalid_field(field, policy, "An E2 instance must MIGRATE, unless it is spot.")


def _check_model(
    filled: Json, machine: MachineType, has_accelerators: bool, affinity: Json
) -> None:
    field, model = "resource.scheduling.provisioningModel", filled["provisioningModel"]
    is_reserved = affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION"
    is_spare = filled["preemptible"] or model == "FLEX_START"
    if is_reserved and not (affinity.get("key") and affinity.get("values")):
        reason = "A specific reservation needs a key and values."
        raise invalid_field("resource.reservationAffinity", affinity, reason)
    if is_reserved and is_spare:
        raise invalid_field(field, model, "Such an instance cannot consume a reservation.")
    if model == "RESERVATION_BOUND" and not is_reserved:
        raise invalid_field(field, model, "It needs an affinity to a specific reservation.")
    if model == "FLEX_START" and not has_accelerators:
        raise invalid_field(field, model, f"It is not supported for {machine.name}.")
    if machine.series == "a3" and machine.chips < 8 and not is_spare:
        raise invalid_field(field, model, f"{machine.name} must be SPOT or FLEX_START.")
    is_allowed = is_spare or is_reserved or flipped("lenient-gpus")
    if machine.name in _NEVER_ON_DEMAND and not is_allowed:
        reason = f"{machine.name} must be SPOT or FLEX_START, or consume a specific reservation."
        raise invalid_field(field, model, reason)


def _check_ending(filled: Json) -> None:
    model, action = filled["provisioningModel"], filled.get("instanceTerminationAction", "")
    is_flex = model == "FLEX_START"
    is_limited = is_flex or "maxRunDuration" in filled
    least, most = (600, 7 * _DAY) if is_flex else (30, 120 * _DAY)
    if is_limited and not least <= run_limit(filled) <= most:
        reason = f"For {model} it must be from {least} to {most} seconds."
        raise invalid_field("resource.scheduling.maxRunDuration", run_limit(filled), reason)
    if bool(action) != (is_limited or model in ("SPOT", "RESERVATION_BOUND")):
        reason = "It goes with SPOT, RESERVATION_BOUND or a maxRunDuration, which need it."
        raise invalid_field("resource.scheduling.instanceTerminationAction", action, reason)
