"""Changes to nodes and queued resources, through Google's client. It blocks, and is slow to import.

Each is sent once, and returns its operation. One that timed out may have happened, so its caller
looks before it tries again.
"""

import uuid
from collections.abc import Callable
from typing import Any

from google.cloud import common, tpu_v2  # noqa: F401 (operations may carry a type from `common`)
from google.protobuf import json_format

from tpudeck.cloud.failures import explained
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.cloud.rest import Rest
from tpudeck.cloud.session import Json, suppress_status
from tpudeck.cloud.tpu import nodes, queue
from tpudeck.cloud.tpu.nodes import BOOT_DISK
from tpudeck.errors import CloudUnavailable
from tpudeck.model.slices import QUEUE, Slice, SliceRef


class TpuChanges:
    def __init__(self, rest: Rest) -> None:
        self._rest, self._client = rest, tpu_v2.TpuClient(**rest.client_options("tpu"))
        self._unanswered: dict[tuple[SliceRef, str | None], str] = {}  # by lineage, its request id

    def create(self, ref: SliceRef, blueprint: Json, lineage: str) -> str:
        if QUEUE not in blueprint:
            return self._create_node(ref, nodes.to_fields(ref, blueprint, lineage))
        # Google may have a request whose answer was lost. Sent again under another id, it would
        # wait unseen behind the first, and be granted and billed once that was deleted.
        token = self._unanswered.pop((ref, lineage), None) or str(uuid.uuid4())
        try:
            return self._enqueue(ref, blueprint, lineage, token)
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
                return _send(doing, self._client.delete_node, name=nodes.path(ref))
            # Unforced where it can be, so that Google refuses if a node has just arrived.
            force = bool(slice.endpoints) or not (slice.state == "queued" or slice.ending)
            name = queue.path(ref, slice.queued_resource)
            return _send(doing, self._client.delete_queued_resource, name=name, force=force)
        return None

    def switch(self, slice: Slice, on: bool) -> str:
        verb, call = ("start", self._client.start_node) if on else ("stop", self._client.stop_node)
        return _send(f"{verb} {slice.ref.name}", call, name=nodes.path(slice.ref))

    def update(self, edits: dict[SliceRef, Json]) -> str:
        """Replace these fields of each node. Returns the operations, with spaces between."""
        operations = []
        for ref, edit in edits.items():
            doing, mask = f"add tpudeck's key and labels to {ref.name}", {"paths": list(edit)}
            node = _message(tpu_v2.Node, {"name": nodes.path(ref), **edit})
            operations.append(_send(doing, self._client.update_node, node=node, update_mask=mask))
        return " ".join(operations)

    def _create_node(self, ref: SliceRef, fields: Json) -> str:
        if BOOT_DISK in fields:
            return self._post("tpu", ref, "nodes", fields, nodeId=ref.name)
        doing, node = f"create {ref.name} in {ref.zone}", _message(tpu_v2.Node, fields)
        call = self._client.create_node
        return _send(doing, call, parent=nodes.parent(ref), node_id=ref.name, node=node)

    def _enqueue(self, ref: SliceRef, blueprint: Json, lineage: str, token: str) -> str:
        fields, name = queue.to_request(ref, blueprint, lineage), queue.id_for(ref, token)
        if queue.is_flex_start(fields) or BOOT_DISK in blueprint:
            service = queue.ALPHA if queue.is_flex_start(fields) else "tpu"
            query = {"queuedResourceId": name, "requestId": token}
            return self._post(service, ref, "queuedResources", fields, **query)
        return _send(
            f"create {ref.name} in {ref.zone}",
            self._client.create_queued_resource,
            parent=nodes.parent(ref),
            queued_resource_id=name,
            queued_resource=_message(tpu_v2.QueuedResource, fields),
            request_id=token,
        )

    def _post(self, service: str, ref: SliceRef, kind: str, body: Json, **query: str) -> str:
        """Create by plain REST, for fields that Google's client lacks and would silently drop."""
        doing, request = f"create {ref.name} in {ref.zone}", f"POST {nodes.parent(ref)}/{kind}"
        return str(self._rest.send(doing, service, request, body, query)["name"])


def _send(doing: str, call: Callable[..., Any], **request: Any) -> str:
    with explained(doing, "tpu"):
        return str(call(request, timeout=REQUEST_SECONDS, retry=None).operation.name)


def _message(kind: Any, fields: Json) -> Any:
    return kind.wrap(json_format.ParseDict(fields, kind.pb()(), ignore_unknown_fields=True))
