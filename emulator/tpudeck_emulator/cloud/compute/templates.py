"""What a managed group is made from: an instance template, and perhaps a workload policy."""

import copy
import re

from tpudeck_emulator.cloud.compute.errors import invalid_field
from tpudeck_emulator.cloud.compute.machine_types import MACHINE_TYPES, T4
from tpudeck_emulator.cloud.compute.resources import Resource, Site, new_fingerprint, valid_name
from tpudeck_emulator.cloud.status import Json


class Template(Resource):
    """It belongs to no zone, so it gives types and existing disks by name, never by URL."""

    kind = "instanceTemplate"

    def __init__(self, site: Site, scope: str, request: Json) -> None:
        super().__init__(site, scope, valid_name(request))
        self._description = request.get("description", "")
        self._properties: Json = request.get("properties", {})
        self._fingerprint = new_fingerprint()
        if (name := self._properties.get("machineType", "")) not in MACHINE_TYPES:
            reason = "Must be the name of a machine type, and not a URL."
            raise invalid_field("resource.properties.machineType", name, reason)
        machine = MACHINE_TYPES[name]
        has_t4 = machine.series == "n1" and self._properties.get("guestAccelerators")
        self.zones = T4.zones if has_t4 else machine.zones

    def instance_request(self, zone: str, name: str) -> Json:
        request: Json = copy.deepcopy(self._properties) | {"name": name}

        def place(holder: Json, field: str, collection: str) -> None:
            if "/" in holder.get(field, ""):
                raise invalid_field(field, holder[field], "In a template it is a name, not a URL.")
            if field in holder:
                holder[field] = f"zones/{zone}/{collection}/{holder[field]}"

        place(request, "machineType", "machineTypes")
        for accelerator in request.get("guestAccelerators", []):
            place(accelerator, "acceleratorType", "acceleratorTypes")
        for disk in request.get("disks", []):
            place(disk, "source", "disks")
            place(disk.get("initializeParams", {}), "diskType", "diskTypes")
        return request

    def trial_request(self) -> Json:
        """An instance in a zone that could have it, less the disks that only one zone has."""
        request = self.instance_request(self.zones[0], "trial")
        return request | {
            "disks": [each for each in request.get("disks", []) if "source" not in each]
        }

    def _fields(self) -> Json:
        properties = copy.deepcopy(self._properties)
        heading = {"kind": "compute#metadata", "fingerprint": self._fingerprint}
        properties["metadata"] = properties.get("metadata", {}) | heading
        numbers = [disk.get("initializeParams", {}) for disk in properties["disks"]]
        for holder in (*numbers, properties.get("scheduling", {}).get("maxRunDuration", {})):
            for field in ("diskSizeGb", "provisionedIops", "provisionedThroughput", "seconds"):
                if field in holder:  # JSON carries 64-bit numbers as text
                    holder[field] = str(holder[field])
        return {"description": self._description, "properties": properties}


class Policy(Resource):
    kind = "resourcePolicy"

    def __init__(self, site: Site, scope: str, request: Json) -> None:
        super().__init__(site, scope, valid_name(request))
        self._request, workload = request, request.get("workloadPolicy", {})
        self.topology: str = workload.get("acceleratorTopology", "")
        field, kind = "resource.workloadPolicy", workload.get("type", "")
        if not kind or (self.topology and kind != "HIGH_THROUGHPUT"):
            reason = "It is required, and a topology needs HIGH_THROUGHPUT."
            raise invalid_field(f"{field}.type", kind, reason)
        if not re.fullmatch(r"([1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2})?", self.topology):
            reason = "Must be like 4x4 or 2x2x2."
            raise invalid_field(f"{field}.acceleratorTopology", self.topology, reason)
        if self.topology and (distance := workload.get("maxTopologyDistance")):
            reason = "It cannot go with an acceleratorTopology."
            raise invalid_field(f"{field}.maxTopologyDistance", distance, reason)

    def _fields(self) -> Json:
        return self._request | {"status": "READY"}
