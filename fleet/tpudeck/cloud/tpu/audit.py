"""When Google took a node away. The node itself does not say, but the project's audit log does."""

from datetime import UTC, datetime

from tpudeck.cloud.session import Apis
from tpudeck.cloud.tpu import multislice
from tpudeck.model.slices import Slice

_TERMINATE, _RESTART = "tpu.nodes.terminate", "tpu.nodes.restart"
_MOST_PAGES = 5  # a project may make 60 of these calls a minute


async def preempted_at(slice: Slice, since: float) -> float | None:
    """Return the time of its latest termination after `since`, unless a restart followed that."""
    ref, place = slice.ref, f"/locations/{slice.ref.zone}/nodes/"
    nodes = tuple(place + node.name for node in multislice.members(ref, slice.count))
    wanted = (
        f'protoPayload.methodName=("{_TERMINATE}" OR "{_RESTART}")',
        f'protoPayload.resourceName:"{place}{ref.name}"',
        f'timestamp>="{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"',
    )
    apis, doing = Apis(), f"read the audit log of {ref.project}"
    body = {
        "resourceNames": [f"projects/{ref.project}"],
        "filter": " AND ".join(wanted),
        "orderBy": "timestamp desc",
    }
    for _ in range(_MOST_PAGES):
        page = await apis.send(doing, "logging/v2", "POST entries:list", body)
        for entry in page.get("entries", ()):
            if (event := entry["protoPayload"])["resourceName"].endswith(nodes):
                at = datetime.fromisoformat(entry["timestamp"]).timestamp()
                return at if event["methodName"] == _TERMINATE else None
        if not page.get("nextPageToken"):
            break
        body["pageToken"] = page["nextPageToken"]
    return None
