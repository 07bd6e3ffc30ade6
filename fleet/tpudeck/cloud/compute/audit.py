"""Why VMs went off, from the audit log, which outlasts Compute Engine's list of operations."""

import time
from datetime import UTC, datetime

from tpudeck.cloud.compute.instances import TAKEN
from tpudeck.cloud.compute.paths import Json
from tpudeck.cloud.session import Apis
from tpudeck.errors import AuthError, CloudUnavailable
from tpudeck.model.slices import SliceRef

_PREFIX = "compute.instances."
_ASKED_FOR = "stop", "suspend"  # operations name these without the prefix
_METHODS = *TAKEN, *(_PREFIX + verb for verb in (*_ASKED_FOR, "guestTerminate"))
_FRESH = 120.0  # seconds for which an answer is reused: a project may make 60 calls a minute
_MOST_PAGES = 10  # a search can answer with empty pages until it has finished


class AuditLog:
    def __init__(self) -> None:
        self._apis = Apis()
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
        clauses = (
            f"protoPayload.methodName:({methods})",
            f'protoPayload.resourceName:"/zones/{ref.zone}/instances/{prefix}"',
            f'timestamp>="{datetime.fromtimestamp(int(since), UTC).isoformat()}"',
        )
        body = {"resourceNames": [f"projects/{ref.project}"], "filter": " AND ".join(clauses)}
        doing, found = f"read why {ref.name} is off", list[Json]()
        for _ in range(_MOST_PAGES):
            page = await self._apis.send(doing, "logging/v2", "POST entries:list", body)
            found += map(_as_operation, page.get("entries", ()))
            if not page.get("nextPageToken"):
                return found
            body["pageToken"] = page["nextPageToken"]
        raise CloudUnavailable(f"Could not {doing}: the audit log is slow. Try again shortly.")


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
