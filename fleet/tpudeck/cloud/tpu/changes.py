"""Changes to nodes and queued resources, through Google's client. It blocks.

Each is sent once, and returns its operation. One that timed out may have happened, so its caller
looks before it tries again.
"""

import uuid
from typing import Any

from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.cloud.session import Json, Session, suppress_status
from tpudeck.cloud.tpu import nodes, queue
from tpudeck.cloud.tpu.nodes import BOOT_DISK
from tpudeck.errors import CloudUnavailable
from tpudeck.model.slices import QUEUE, Slice, SliceRef


class TpuChanges:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._unanswered: dict[tuple[SliceRef, str | None], str] = {}  # by lineage, its request id

    def create(self, ref: SliceRef, blueprint: Json, lineage: str) -> str:
        if QUEUE not in blueprint:
            node = nodes.to_fields(ref, blueprint, lineage)
            return self._create(ref, "nodes", node, BOOT_DISK in blueprint, nodeId=ref.name)
        # Google may have a request whose answer was lost. Sent again under another id, it would
        # wait unseen behind the first, and be granted and billed once that was deleted.
        token = self._unanswered.pop((ref, lineage), None) or str(uuid.uuid4())
        request = queue.to_request(ref, blueprint, lineage)
        as_rest = BOOT_DISK in blueprint or queue.is_flex_start(request)
        ids = {"queuedResourceId": queue.id_for(ref, token), "requestId": token}
        try:
            return self._create(ref, "queuedResources", request, as_rest, **ids)
        except CloudUnavailable:
            self._unanswered[ref, lineage] = token
            raise

    def confirm(self, slice: Slice) -> None:
        """Forget a request whose answer was lost, if this slice shows that Google has it."""
        token = self._unanswered.get(key := (slice.ref, slice.lineage))
        if token and slice.queued_resource == queue.id_for(slice.ref, token):
            self._unanswered.pop(key, None)

    def delete(self, slice: Slice) -> str | None:
        ref, doing = slice.ref, f"delete {slice.ref.name} in {slice.ref.zone}"
        with suppress_status(404):
            if not (slice.queued_resource and QUEUE in slice.blueprint):
                return self._send(doing, "delete_node", name=nodes.path(ref))
            # Unforced where it can be, so that Google refuses if a node has just arrived.
            force = bool(slice.endpoints) or not (slice.state == "queued" or slice.ending)
            name = queue.path(ref, slice.queued_resource)
            return self._send(doing, "delete_queued_resource", name=name, force=force)
        return None

    def switch(self, slice: Slice, on: bool) -> str:
        verb = "start" if on else "stop"
        return self._send(f"{verb} {slice.ref.name}", f"{verb}_node", name=nodes.path(slice.ref))

    def update(self, edits: dict[SliceRef, Json]) -> str:
        """Replace these fields of each node. Returns the operations, with spaces between."""
        operations = []
        for ref, edit in edits.items():
            doing = f"add tpudeck's key and labels to {ref.name}"
            node, mask = {"name": nodes.path(ref), **edit}, ",".join(edit)
            operations.append(self._send(doing, "update_node", node=node, updateMask=mask))
        return " ".join(operations)

    def _create(self, ref: SliceRef, collection: str, body: Json, as_rest: bool, **ids: str) -> str:
        """Create one. `as_rest` is for fields that the client lacks, and would silently drop."""
        doing, parent = f"create {ref.name} in {ref.zone}", nodes.parent(ref)
        if as_rest:
            service = queue.ALPHA if queue.is_flex_start(body) else "tpu"
            request = f"POST {parent}/{collection}"
            return str(self._session.rest().send(doing, service, request, body, ids)["name"])
        noun = "node" if collection == "nodes" else "queued_resource"
        return self._send(doing, f"create_{noun}", parent=parent, **{noun: body}, **ids)

    def _send(self, doing: str, method: str, **fields: Any) -> str:
        rest, kind = self._session.rest(), f"{method.title().replace('_', '')}Request"
        started = rest.change(doing, "tpu", f"TpuClient.{method}", kind, fields, REQUEST_SECONDS)
        return str(started.operation.name)
