"""Why VMs went off, from the audit log, which outlasts Compute Engine's list of operations."""

import time

from tpudeck.cloud import audit_log
from tpudeck.cloud.compute.instances import TAKEN
from tpudeck.cloud.session import Json, Session
from tpudeck.errors import AuthError
from tpudeck.model.slices import SliceRef

_PREFIX = "compute.instances."
_ASKED_FOR = "stop", "suspend"  # operations name these without the prefix
_METHODS = *TAKEN, *(_PREFIX + verb for verb in (*_ASKED_FOR, "guestTerminate"))
_FRESH = 120.0  # seconds for which an answer is reused: a project may make 60 calls a minute


class AuditLog:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers: dict[tuple[SliceRef, str, float], tuple[float, list[Json]]] = {}

    async def stops(self, ref: SliceRef, prefix: str, since: float) -> list[Json]:
        """Return what stopped the zone's VMs whose names begin so, as operations, oldest first.

        It is empty for someone who may not read the log.
        """
        now = time.time()
        self._answers = {key: a for key, a in self._answers.items() if now - a[0] < _FRESH}
        if (key := (ref, prefix, since)) not in self._answers:
            try:
                self._answers[key] = now, await self._search(ref, prefix, since)
            except AuthError:
                self._answers[key] = now, []
        return self._answers[key][1]

    async def _search(self, ref: SliceRef, prefix: str, since: float) -> list[Json]:
        methods = " OR ".join(f'"{method}"' for method in _METHODS)
        wanted = [f"methodName:({methods})", f'resourceName:"/zones/{ref.zone}/instances/{prefix}"']
        doing = f"read why {ref.name} is off"
        entries = audit_log.search(self._session, doing, ref.project, wanted, int(since))
        return [_as_operation(entry) async for entry in entries]


def _as_operation(entry: Json) -> Json:
    event = entry["protoPayload"]
    verb = event["methodName"].rpartition(".")[2]
    return {
        "operationType": verb if verb in _ASKED_FOR else _PREFIX + verb,
        "targetLink": event["resourceName"],
        "targetId": entry.get("resource", {}).get("labels", {}).get("instance_id"),
        "insertTime": entry["timestamp"],
        "status": "DONE",
        "error": event.get("status", {}).get("code"),
    }
