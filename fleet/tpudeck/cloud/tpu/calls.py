"""The blocking calls to the Cloud TPU API. `api` runs them in threads.

Reads are plain REST: Google's client takes half a second to load, and another to parse a thousand
nodes, with the interpreter's lock held.
"""

import functools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from google.api_core import exceptions

from tpudeck.cloud import clients, failures
from tpudeck.cloud.clients import READ
from tpudeck.cloud.fitting import fitted
from tpudeck.cloud.provider import Listing
from tpudeck.cloud.tpu import nodes as tpu_nodes
from tpudeck.cloud.tpu import queue as tpu_queue
from tpudeck.errors import CloudError, CloudUnavailable, InvalidInput, did_you_mean
from tpudeck.model import accelerators
from tpudeck.model.slices import Fitting, Slice, SliceRef, SliceSpec
from tpudeck.settings import gcloud_property
from tpudeck.tasks import LOADING

if TYPE_CHECKING:
    from tpudeck.cloud.tpu.changes import TpuChanges

_PAGE = "500"


def _explained(doing: str) -> AbstractContextManager[None]:
    return failures.explained(doing, "tpu.googleapis.com")


class TpuCalls:
    def __init__(self) -> None:
        with _explained("log in"):
            self._options = clients.options("tpu")
        root = gcloud_property("api_endpoint_overrides", "tpu") or "https://tpu.googleapis.com"
        self._plain = clients.Rest(self._options["credentials"], f"{root.rstrip('/')}/v2")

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
        nodes = []
        with _explained(f"look up {ref.name} in {ref.zone}"):
            with suppress(exceptions.NotFound):
                nodes.append(
                    tpu_nodes.from_fields(ref.project, self._plain.get(tpu_nodes.path(ref)))
                )
            if nodes and not nodes[0].queued_resource:
                return nodes[0]
            requests, _ = self._requests(ref.project, ref.zone)
        slices = tpu_queue.join(ref.project, nodes, requests, time.time())
        found = next((slice for slice in slices if slice.ref == ref), None)
        named = {request["name"].rpartition("/")[2] for request in requests}
        if found and found.queued_resource not in named:
            raise CloudUnavailable(f"{ref.name} changed while it was being looked up. Try again.")
        return found

    def _requests(self, project: str, zone: str) -> tuple[list[tpu_queue.Fields], set[str]]:
        requests: list[tpu_queue.Fields] = []
        unreachable: set[str] = set()
        path = f"projects/{project}/locations/{zone}/queuedResources"
        for page in self._plain.pages(path, pageSize=_PAGE):
            requests += page.get("queuedResources", ())
            unreachable.update(_unreachable(page))
        if zone in unreachable:
            raise CloudUnavailable(f"{zone} did not answer. Try again shortly.")
        return requests, unreachable

    def _all_requests(self, project: str) -> tuple[list[tpu_queue.Fields], set[str]]:
        def in_zone(zone: str) -> list[tpu_queue.Fields]:
            with suppress(exceptions.BadRequest, exceptions.Forbidden):  # no queueing there
                return self._requests(project, zone)[0]
            return []

        try:
            return self._requests(project, "-")
        except (exceptions.BadRequest, exceptions.NotFound):  # Google documents `-` only for nodes
            with ThreadPoolExecutor(8) as pool:
                return [
                    r for found in pool.map(in_zone, self._zones(project)) for r in found
                ], set()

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
        return tpu_nodes.design(ref, spec)

    def describe(self, slice: Slice) -> dict[str, Any]:
        paths, found = {"node": tpu_nodes.path(slice.ref)}, {}
        if slice.queued_resource:
            paths["queuedResource"] = tpu_queue.path(slice.ref, slice.queued_resource)
        for kind, path in paths.items():
            with _explained(f"look up {slice.ref.name}"), suppress(exceptions.NotFound):
                found[kind] = self._plain.get(path)
        return found

    def finished(self, name: str) -> bool:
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
        path = f"{tpu_nodes.path(slice.ref)}:getGuestAttributes"
        request = {"queryPath": f"{namespace}/", "workerIds": [str(worker)]}
        reply = READ["retry"](self._plain.send)("POST", path, {}, READ["timeout"], json=request)
        values = [entry.get("queryValue", {}) for entry in reply.json().get("guestAttributes", ())]
        items = [item for value in values for item in value.get("items", ())]
        return {i["key"]: i.get("value", "") for i in items if i.get("namespace") == namespace}

    def refit(self, slice: Slice, fitting: Fitting) -> str | None:
        # An update replaces whole maps and has no precondition, so read them at the last moment.
        if (current := self.get(slice.ref)) is None:
            raise CloudError(f"{slice.ref.name} no longer exists. Create it with `tpudeck up`.")
        wanted = fitted(current.blueprint, fitting)
        changes = {
            k: wanted[k] for k in ("labels", "metadata") if wanted[k] != current.blueprint.get(k)
        }
        if not changes:
            return None
        return self.changes.update(slice, changes)


def _unreachable(page: dict[str, Any]) -> list[str]:
    return [place.rpartition("/")[2] for place in page.get("unreachable", ())]
