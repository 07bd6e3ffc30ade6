"""What is on offer: zones, machine types and public images."""

import zlib
from collections.abc import Iterator

from tpudeck_emulator.api.compute import listing
from tpudeck_emulator.api.compute.calls import PROJECT, ZONE, place_of, read
from tpudeck_emulator.api.routing import Request
from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute import images
from tpudeck_emulator.cloud.compute.errors import not_found
from tpudeck_emulator.cloud.compute.machine_types import MACHINE_TYPES, ZONES
from tpudeck_emulator.cloud.status import Json


def _entry(request: Request, kind: str, path: str) -> Json:
    return {
        "kind": f"compute#{kind}",
        "id": str(zlib.crc32(path.encode())),
        "creationTimestamp": "1969-12-31T16:00:00.000-08:00",
        "name": path.rpartition("/")[2],
        "selfLink": request.project.compute.site.link(path),
    }


def _zone(request: Request, zone: str) -> Json:
    region = request.project.compute.site.link(f"regions/{region_of(zone)}")
    return _entry(request, "zone", f"zones/{zone}") | {"status": "UP", "region": region}


def _zones(request: Request) -> Json:
    return {"kind": "compute#zoneList"} | listing.page(
        request, (_zone(request, each) for each in ZONES)
    )


def _machine_types(request: Request, zone: str) -> Iterator[Json]:
    for machine in MACHINE_TYPES.values():
        if zone not in machine.zones:
            continue
        entry = _entry(request, "machineType", f"zones/{zone}/machineTypes/{machine.name}") | {
            "zone": zone,  # here alone it is a name, not a URL
            "guestCpus": machine.cpus,
            "memoryMb": int(machine.gibibytes * 1024),
        }
        if accelerator := machine.accelerator:
            entry["accelerators"] = [
                {"guestAcceleratorType": accelerator.name, "guestAcceleratorCount": machine.chips}
            ]
        if count := machine.local_ssds:
            entry["bundledLocalSsds"] = {"defaultInterface": "NVME", "partitionCount": count}
        yield entry


def _machine_type(request: Request) -> Json:
    zone, name = place_of(request), request.path["id"]
    for entry in _machine_types(request, zone):
        if entry["name"] == name:
            return entry
    raise not_found(request.project.compute.site.name(f"zones/{zone}/machineTypes/{name}"))


def _machine_types_here(request: Request) -> Json:
    return listing.in_scope(request, "machineType", _machine_types(request, place_of(request)))


def _machine_types_everywhere(request: Request) -> Json:
    entries = (entry for zone in ZONES for entry in _machine_types(request, zone))
    return listing.aggregated(request, "machineType", listing.ALL_ZONES, entries)


def _image(request: Request) -> Json:
    path = request.path
    image = images.find(path["owner"], path.get("id") or f"family/{path['family']}")
    return image.resource(request.cloud.machine.api_origin)


_PUBLIC = "/compute/v1/projects/{owner}"  # an image's project is none of the user's

ROUTES = (
    read("zones.list", PROJECT + "/zones", _zones, listing.LISTING),
    read("zones.get", ZONE, lambda request: _zone(request, place_of(request))),
    read("machineTypes.get", ZONE + "/machineTypes/{id}", _machine_type),
    read("machineTypes.list", ZONE + "/machineTypes", _machine_types_here, listing.LISTING),
    read(
        "machineTypes.aggregatedList",
        PROJECT + "/aggregated/machineTypes",
        _machine_types_everywhere,
        listing.AGGREGATING,
    ),
    read("images.get", _PUBLIC + "/global/images/{id}", _image),
    read("images.getFromFamily", _PUBLIC + "/global/images/family/{family}", _image),
    read(
        "imageFamilyViews.get",
        _PUBLIC + "/zones/{zone}/imageFamilyViews/{family}",
        lambda request: {"image": _image(request)},
    ),
)
