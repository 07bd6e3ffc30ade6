"""Send one change through Google's client, which is slow to import.

Only the `_unary` calls are used: the others wait on a client of their own, which ignores an
endpoint override.
"""

import functools
from typing import Any

from google.api_core import exceptions
from google.cloud import compute_v1
from google.protobuf import json_format

from tpudeck.cloud import clients, failures
from tpudeck.cloud.compute.paths import Json, path_of
from tpudeck.cloud.endpoints import compute_endpoint

# By collection: the client, and what its requests call one of them.
_KINDS = {
    "zones/instances": ("Instances", "instance"),
    "zones/instanceGroupManagers": ("InstanceGroupManagers", "instance_group_manager"),
    "regions/instanceGroupManagers": ("RegionInstanceGroupManagers", "instance_group_manager"),
    "regions/resourcePolicies": ("ResourcePolicies", "resource_policy"),
    "global/instanceTemplates": ("InstanceTemplates", "instance_template"),
}
_BODIES = {"set_metadata": "metadata", "set_labels": "instances_set_labels_request"}


class Client:
    def __init__(self) -> None:
        self._client = functools.cache(self._make)

    def _make(self, service: str) -> Any:
        return getattr(compute_v1, f"{service}Client")(
            credentials=clients.credentials(),
            client_options={"api_endpoint": compute_endpoint().removesuffix("/compute/v1")},
        )

    def send(self, doing: str, verb: str, path: str, fields: Json, seconds: float) -> str | None:
        """The operation's path, or None if a delete found nothing. `body` is among the fields."""
        _, project, scope, *place, collection, name = path.split("/")
        service, noun = _KINDS[f"{scope}/{collection}"]
        fields = {**fields, "project": project, **({scope[:-1]: place[0]} if place else {})}
        fields |= {} if verb == "insert" else {noun: name}
        if "body" in fields:
            fields[f"{_BODIES.get(verb, noun)}_resource"] = fields.pop("body")
        singular = service.replace("Policies", "Policy").removesuffix("s")
        kind = getattr(compute_v1, f"{verb.title().replace('_', '')}{singular}Request")
        request = kind.wrap(json_format.ParseDict(fields, kind.pb()()))
        with failures.explained(doing, "compute.googleapis.com"):
            call = getattr(self._client(service), f"{verb}_unary")
            try:
                return path_of(call(request, timeout=seconds, retry=None).self_link)
            except exceptions.NotFound:
                if verb == "delete":
                    return None
                raise
