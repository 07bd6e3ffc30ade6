"""Send one change through Google's client, which is slow to import.

Only the `_unary` calls are used: the others wait on a client of their own, which ignores an
endpoint override.
"""

import functools

from google.api_core import exceptions
from google.cloud import compute_v1
from google.protobuf import json_format

from tpudeck.cloud.compute.paths import path_of
from tpudeck.cloud.failures import explained
from tpudeck.cloud.rest import Rest
from tpudeck.cloud.session import Json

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
    def __init__(self, rest: Rest) -> None:
        options = rest.client_options("compute")
        self._client = functools.cache(lambda name: getattr(compute_v1, f"{name}Client")(**options))

    def send(self, doing: str, verb: str, path: str, fields: Json, seconds: float) -> str | None:
        """Return the operation, or None if a delete found nothing. `body` is among the fields."""
        _, project, scope, *place, collection, name = path.split("/")
        service, noun = _KINDS[f"{scope}/{collection}"]
        fields = {**fields, "project": project, **({scope[:-1]: place[0]} if place else {})}
        fields |= {} if verb == "insert" else {noun: name}
        if "body" in fields:
            fields[f"{_BODIES.get(verb, noun)}_resource"] = fields.pop("body")
        singular = service.replace("Policies", "Policy").removesuffix("s")
        kind = getattr(compute_v1, f"{verb.title().replace('_', '')}{singular}Request")
        request = kind.wrap(json_format.ParseDict(fields, kind.pb()()))
        with explained(doing, "compute"):
            call = getattr(self._client(service), f"{verb}_unary")
            try:
                return path_of(call(request, timeout=seconds, retry=None).self_link)
            except exceptions.NotFound:
                if verb == "delete":
                    return None
                raise
