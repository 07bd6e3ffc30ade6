"""Changes to nodes and queued resources, through Google's client. It is slow to import."""

from contextlib import AbstractContextManager
from typing import Any

from google.api_core import exceptions
from google.cloud import common, tpu_v2  # noqa: F401 (operations may carry a type from `common`)
from google.protobuf import json_format

from tpudeck.cloud import failures
from tpudeck.cloud.clients import CHANGE
from tpudeck.cloud.tpu import nodes as tpu_nodes
from tpudeck.cloud.tpu import queue as tpu_queue
from tpudeck.cloud.tpu.queue import Fields
from tpudeck.model.slices import QUEUE, Slice, SliceRef


def _explained(doing: str) -> AbstractContextManager[None]:
    return failures.explained(doing, "tpu.googleapis.com")


class TpuChanges:
    def __init__(self, options: dict[str, Any]) -> None:
        self._client = tpu_v2.TpuClient(**options)

    def create(self, ref: SliceRef, blueprint: dict[str, Any], lineage: str) -> str:
        node = _to_node(tpu_nodes.to_fields(ref, blueprint, lineage))
        with _explained(f"create {ref.name} in {ref.zone}"):
            started = self._client.create_node(
                parent=tpu_nodes.parent(ref), node_id=ref.name, node=node, **CHANGE
            )
        return str(started.operation.name)

    def enqueue(self, ref: SliceRef, fields: Fields, token: str) -> str:
        request = {
            "parent": tpu_nodes.parent(ref),
            "queued_resource_id": tpu_queue.id_for(ref, token),
            "queued_resource": _to_request(fields),
            "request_id": token,
        }
        with _explained(f"create {ref.name} in {ref.zone}"):
            started = self._client.create_queued_resource(request, **CHANGE)
        return str(started.operation.name)

    def delete(self, slice: Slice) -> str | None:
        ref = slice.ref
        with _explained(f"delete {ref.name} in {ref.zone}"):
            try:
                if slice.queued_resource and QUEUE in slice.blueprint:
                    # Unforced where it can be, so that Google refuses if a node has just arrived.
                    name, force = tpu_queue.path(ref, slice.queued_resource), bool(slice.endpoints)
                    force = force or not (slice.state == "queued" or slice.ending)
                    request = {"name": name, "force": force}
                    started = self._client.delete_queued_resource(request, **CHANGE)
                else:
                    started = self._client.delete_node(name=tpu_nodes.path(ref), **CHANGE)
            except exceptions.NotFound:
                return None
        return str(started.operation.name)

    def switch(self, slice: Slice, on: bool) -> str:
        call = self._client.start_node if on else self._client.stop_node
        with _explained(f"{'start' if on else 'stop'} {slice.ref.name}"):
            return str(call({"name": tpu_nodes.path(slice.ref)}, **CHANGE).operation.name)

    def update(self, ref: SliceRef, changes: Fields) -> str:
        node = _to_node({"name": tpu_nodes.path(ref), **changes})
        with _explained(f"add tpudeck's key and labels to {ref.name}"):
            started = self._client.update_node(
                {"node": node, "update_mask": {"paths": list(changes)}}, **CHANGE
            )
        return str(started.operation.name)


def _to_request(fields: Fields) -> tpu_v2.QueuedResource:
    message = json_format.ParseDict(
        fields, tpu_v2.QueuedResource.pb()(), ignore_unknown_fields=True
    )
    request: tpu_v2.QueuedResource = tpu_v2.QueuedResource.wrap(message)
    return request


def _to_node(fields: dict[str, Any]) -> tpu_v2.Node:
    node: tpu_v2.Node = tpu_v2.Node.wrap(
        json_format.ParseDict(fields, tpu_v2.Node.pb()(), ignore_unknown_fields=True)
    )
    return node
