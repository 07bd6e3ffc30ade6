"""The blocking calls to the Cloud TPU API. `api` runs them in threads.

Reads are plain REST: Google's client takes half a second to load, and another to parse a thousand
nodes, with the interpreter's lock held.
"""

import functools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from google.api_core import exceptions

from tpudeck.cloud import clients, failures
from tpudeck.cloud.additions import fitted
from tpudeck.cloud.clients import READ
from tpudeck.cloud.endpoints import endpoint
from tpudeck.cloud.provider import REQUEST_SECONDS, Listing
from tpudeck.cloud.tpu import multislice
from tpudeck.cloud.tpu import nodes as tpu_nodes
from tpudeck.cloud.tpu import queue as tpu_queue
from tpudeck.cloud.tpu.nodes import BOOT_DISK
from tpudeck.cloud.tpu.queue import Fields
from tpudeck.concurrency import LOADING
from tpudeck.errors import CloudError, CloudUnavailable, Conflict, InvalidInput, did_you_mean
from tpudeck.model import accelerators
from tpudeck.model.slices import QUEUE, Fitting, Slice, SliceRef, SliceSpec

if TYPE_CHECKING:
    from tpudeck.cloud.tpu.changes import TpuChanges

_PAGE = "500"
_NO_SUCH_PLACE = "is not found or access is unauthorized"


def _explained(doing: str) -> AbstractContextManager[None]:
    return failures.explained(doing, "tpu.googleapis.com")


class TpuCalls:
    def __init__(self) -> None:
        with _explained("log in"):
            self._options = clients.options("tpu")
        self._plain = clients.Rest(self._options["credentials"], endpoint("tpu"))
        self._alpha = clients.Rest(self._options["credentials"], endpoint("tpu/v2alpha1"))
        self._queue_api = self._alpha
        self._unanswered: dict[tuple[SliceRef, str | None], str] = {}  # by lineage, its request id

    @functools.cached_property
    def changes(self) -> "TpuChanges":
        with LOADING:
            from tpudeck.cloud.tpu.changes import TpuChanges
        return TpuChanges(self._options)

    def list_slices(self, project: str) -> Listing:
        nodes: list[Slice] = []
        with _explained(f"list the TPUs of {project}"):
            requests, unreachable = self._all_requests(project)
            for page in self._plain.pages(f"projects/{project}/locations/-/nodes", pageSize=_PAGE):
                nodes += (tpu_nodes.from_fields(project, node) for node in page.get("nodes", ()))
                unreachable.update(_unreachable(page))
        slices = tpu_queue.join(project, nodes, requests, time.time())
        # Half of a zone's answer would make a queued slice look like another incarnation.
        whole = (slice for slice in slices if slice.ref.zone not in unreachable)
        return Listing(tuple(whole), frozenset(unreachable))

    def get(self, ref: SliceRef) -> Slice | None:
        with _explained(f"look up {ref.name} in {ref.zone}"):
            nodes = self._nodes([ref])
            if nodes and not nodes[0].queued_resource:
                return nodes[0]
            requests, _ = self._requests(ref.project, ref.zone)
            asked = filter(None, map(multislice.asked_for, requests))
            counts = [count for name, count in asked if name == ref.name]
            if not nodes and (count := max(counts, default=1)) > 1:
                nodes = self._nodes(multislice.members(ref, count))
        slices = tpu_queue.join(ref.project, nodes, requests, time.time())
        found = next((slice for slice in slices if slice.ref == ref), None)
        named = {request["name"].rpartition("/")[2] for request in requests}
        if found and found.queued_resource not in named:
            raise CloudUnavailable(f"{ref.name} changed while it was being looked up. Try again.")
        token = self._unanswered.get((ref, found.lineage)) if found else None
        if found and token and found.queued_resource == tpu_queue.id_for(ref, token):
            self._unanswered.pop((ref, found.lineage), None)
        return found

    def _nodes(self, refs: list[SliceRef]) -> list[Slice]:
        """Those of them that exist. They are all of one zone."""
        project, found = refs[0].project, []
        if len(refs) > 1:
            pages = self._plain.pages(f"{tpu_nodes.parent(refs[0])}/nodes", pageSize=_PAGE)
            for page in pages:
                if _unreachable(page):
                    raise CloudUnavailable(f"{refs[0].zone} did not answer. Try again shortly.")
                found += page.get("nodes", ())
        else:
            with suppress(exceptions.NotFound):
                found.append(self._plain.get(tpu_nodes.path(refs[0])))
        nodes = (tpu_nodes.from_fields(project, fields) for fields in found)
        return [node for node in nodes if node.ref in refs]

    def _requests(self, project: str, zone: str) -> tuple[list[Fields], set[str]]:
        """Only v2alpha1 says which are flex-start, and v2 stands in if that is refused."""
        path = f"projects/{project}/locations/{zone}/queuedResources"
        try:
            pages = list(self._queue_api.pages(path, pageSize=_PAGE))
        except (exceptions.Forbidden, exceptions.NotFound, exceptions.MethodNotImplemented):
            if self._queue_api is self._plain:
                raise
            pages = list(self._plain.pages(path, pageSize=_PAGE))
            self._queue_api = self._plain
        if zone in (unreachable := {each for page in pages for each in _unreachable(page)}):
            raise CloudUnavailable(f"{zone} did not answer. Try again shortly.")
        return [each for page in pages for each in page.get("queuedResources", ())], unreachable

    def _all_requests(self, project: str) -> tuple[list[Fields], set[str]]:
        silent: set[str] = set()

        def in_zone(zone: str) -> list[Fields]:
            try:
                return self._requests(project, zone)[0]
            except (exceptions.BadRequest, exceptions.Forbidden):  # no queueing there
                return []
            except (exceptions.RetryError, CloudUnavailable):
                silent.add(zone)
                return []

        try:
            return self._requests(project, "-")
        except (exceptions.BadRequest, exceptions.NotFound, exceptions.Forbidden) as error:
            # Google documents `-` only for nodes, and gives 403 for a location that it lacks.
            if isinstance(error, exceptions.Forbidden) and _NO_SUCH_PLACE not in str(error):
                raise
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(in_zone, self._zones(project)))
            return [request for requests in found for request in requests], silent

    def _zones(self, project: str) -> list[str]:
        pages = self._plain.pages(f"projects/{project}/locations")
        return [at["name"].rpartition("/")[2] for page in pages for at in page.get("locations", ())]

    def check_zone(self, project: str, zone: str) -> None:
        with _explained(f"list the TPU zones of {project}"):
            zones = self._zones(project)
        if zone not in zones:
            hint = did_you_mean(zone, zones) or f" It has {', '.join(sorted(zones))}."
            raise InvalidInput(f"{project} has no TPU zone called {zone!r}.{hint}")

    def design(self, ref: SliceRef, spec: SliceSpec) -> dict[str, Any]:
        wanted = accelerators.parse(spec.accelerator)
        generation = wanted.generation
        self.check_zone(ref.project, ref.zone)
        with _explained(f"list the accelerator types of {ref.zone}"):
            pages = self._plain.pages(f"{tpu_nodes.parent(ref)}/acceleratorTypes")
            offered = [kind["type"] for page in pages for kind in page.get("acceleratorTypes", ())]
        if wanted.name not in offered:
            others = ", ".join(zone for zone in generation.zones if zone != ref.zone)
            raise InvalidInput(
                f"{ref.zone} does not offer {wanted.name}.{did_you_mean(wanted.name, offered)}"
                + (f" Or try {generation.name} in {others}." if others else "")
            )
        if spec.slices > 1 or ref.name.rpartition("-")[2].isdecimal():
            self._require_free_names(ref, spec.slices)
        return tpu_nodes.design(ref, spec)

    def _require_free_names(self, ref: SliceRef, count: int) -> None:
        """A request for a name that another holds might fail only when its turn came."""
        wanted = set(multislice.members(ref, count))
        for other in self.list_slices(ref.project).slices:
            held = set(multislice.members(other.ref, other.count))
            if other.ref != ref and (taken := wanted & held):
                raise Conflict(
                    f"{ref.name} needs a node called {min(taken).name}, and {other.ref.name} has"
                    f" that name in {ref.zone}. Choose another name."
                )

    def create(self, ref: SliceRef, blueprint: dict[str, Any], lineage: str) -> str:
        if QUEUE not in blueprint and BOOT_DISK not in blueprint:
            return self.changes.create(ref, blueprint, lineage)
        if QUEUE not in blueprint:
            node = tpu_nodes.to_fields(ref, blueprint, lineage)
            return self._post(self._plain, ref, "nodes", {"nodeId": ref.name}, node)
        # Google may have a request whose answer was lost. Sent again under another id, it would
        # wait unseen behind the first, and be granted and billed once that was deleted.
        token = self._unanswered.pop((ref, lineage), None) or str(uuid.uuid4())
        try:
            return self._enqueue(ref, blueprint, lineage, token)
        except CloudUnavailable:
            self._unanswered[ref, lineage] = token
            raise

    def _enqueue(self, ref: SliceRef, blueprint: Fields, lineage: str, token: str) -> str:
        request = tpu_queue.to_request(ref, blueprint, lineage)
        if not (flex := tpu_queue.is_flex_start(request)) and BOOT_DISK not in blueprint:
            return self.changes.enqueue(ref, request, token)
        query = {"queuedResourceId": tpu_queue.id_for(ref, token), "requestId": token}
        return self._post(
            self._alpha if flex else self._plain, ref, "queuedResources", query, request
        )

    def _post(
        self, api: clients.Rest, ref: SliceRef, kind: str, query: dict[str, str], body: Fields
    ) -> str:
        """For a create with fields that Google's client lacks, and would drop in silence."""
        with _explained(f"create {ref.name} in {ref.zone}"):
            path = f"{tpu_nodes.parent(ref)}/{kind}"
            return str(api.send("POST", path, query, REQUEST_SECONDS, json=body).json()["name"])

    def describe(self, slice: Slice) -> dict[str, Any]:
        found = {}
        with _explained(f"look up {slice.ref.name}"):
            for ref in multislice.members(slice.ref, slice.count):
                with suppress(exceptions.NotFound):
                    kind = "node" if slice.count == 1 else f"node {ref.name}"
                    found[kind] = self._plain.get(tpu_nodes.path(ref))
            if slice.queued_resource:
                with suppress(exceptions.NotFound):
                    path = tpu_queue.path(slice.ref, slice.queued_resource)
                    found["queuedResource"] = self._queue_api.get(path)
        return found

    def finished(self, names: str) -> bool:
        """An edit of several nodes has an operation for each."""
        return all(map(self._finished, names.split()))

    def _finished(self, name: str) -> bool:
        with _explained("ask how the operation is going"):
            operation = self._plain.get(name)
        if error := operation.get("error"):
            creating = operation.get("metadata", {}).get("verb") == "create"
            raise failures.operation_error(error.get("code"), error.get("message", ""), creating)
        return bool(operation.get("done"))

    def host_keys(self, slice: Slice, worker: int) -> list[str]:
        with _explained(f"read the host keys of {slice.ref.name}"):
            try:
                keys = self._guest_attributes(slice, worker, "hostkeys")
            except (exceptions.BadRequest, exceptions.Forbidden, exceptions.NotFound):
                return []  # never published, or an organisation's policy hides them
        return [f"{kind} {key}" for kind, key in keys.items()]

    def vm_name(self, slice: Slice, worker: int) -> str | None:
        with _explained("learn its VM's name, which IAP needs"):
            return self._guest_attributes(slice, worker, "deviceInfo").get("hostname")

    def _guest_attributes(self, slice: Slice, worker: int, namespace: str) -> dict[str, str]:
        node, worker = multislice.home_of(slice, worker)
        path = f"{tpu_nodes.path(node)}:getGuestAttributes"
        request = {"workerIds": [str(worker)]}  # with no queryPath, as gcloud sends it
        reply = READ["retry"](self._plain.send)("POST", path, {}, READ["timeout"], json=request)
        values = [entry.get("queryValue", {}) for entry in reply.json().get("guestAttributes", ())]
        items = [item for value in values for item in value.get("items", ())]
        return {i["key"]: i.get("value", "") for i in items if i.get("namespace") == namespace}

    def refit(self, slice: Slice, fitting: Fitting) -> str | None:
        # An update replaces whole maps and has no precondition, so read them at the last moment.
        with _explained(f"look up {slice.ref.name} in {slice.ref.zone}"):
            nodes = self._nodes(multislice.members(slice.ref, slice.count))
        if not nodes:
            raise CloudError(f"{slice.ref.name} no longer exists. Create it with `tpudeck up`.")
        operations = []
        for node in nodes:
            wanted, parts = fitted(node.blueprint, fitting), ("labels", "metadata")
            if changes := {k: wanted[k] for k in parts if wanted[k] != node.blueprint.get(k)}:
                operations.append(self.changes.update(node.ref, changes))
        return " ".join(operations) or None


def _unreachable(page: dict[str, Any]) -> list[str]:
    return [place.rpartition("/")[2] for place in page.get("unreachable", ())]
