"""Disks, and what Compute Engine demands of those that an instance attaches."""

from typing import NamedTuple

from tpudeck_emulator.cloud.compute import images
from tpudeck_emulator.cloud.compute.errors import bad_request, in_use, invalid_field
from tpudeck_emulator.cloud.compute.machine_types import DISK_TYPES, MachineType
from tpudeck_emulator.cloud.compute.resources import (
    Collection,
    Resource,
    Site,
    parse_url,
    valid_name,
)
from tpudeck_emulator.cloud.status import Json

_SMALLEST_GB, _USUAL_GB, _LARGEST_GB = 10, 500, 65536
_LOCAL_SSD_GB = 375


class Disk(Resource):
    kind = "disk"

    def __init__(self, site: Site, scope: str, request: Json, field: str = "resource") -> None:
        """`request` is as in `disks.insert`."""
        super().__init__(site, scope, valid_name(request))
        self.users: dict[Resource, str] = {}  # with the mode of each
        self.image = _image(site, f"{field}.sourceImage", request.get("sourceImage"))
        url = request.get("type", f"{scope}/diskTypes/{DISK_TYPES[0]}")
        _, its_scope, self.type = parse_url(f"{field}.diskType", url, "diskTypes")
        if its_scope != scope or self.type not in DISK_TYPES:
            raise invalid_field(f"{field}.diskType", url, f"There is no such type in {scope}.")
        least = self.image.gigabytes if self.image else _SMALLEST_GB
        self.gigabytes: int = request.get("sizeGb", least if self.image else _USUAL_GB)
        if not least <= self.gigabytes <= _LARGEST_GB:
            reason = f"Requested disk size cannot be smaller than the image size ({least} GB)"
            if not self.image or self.gigabytes > least:
                reason = f"A disk has {least} to {_LARGEST_GB} GB."
            raise invalid_field(f"{field}.diskSizeGb", self.gigabytes, reason)
        self._labels = request.get("labels")

    def require_unused(self, mode: str = "READ_WRITE") -> None:
        """Only readers can share a disk."""
        for user, its_mode in self.users.items():
            if "READ_WRITE" in (mode, its_mode):
                raise in_use("disk", self.name, user.name)

    def _fields(self) -> Json:
        fields = {
            "status": "READY",
            "sizeGb": str(self.gigabytes),
            "type": self.site.link(f"{self.scope}/diskTypes/{self.type}"),
            "labels": self._labels,
            "users": [user.link for user in self.users],
        }
        if self.image:
            image = self.image.resource(self.site.origin)
            fields |= {"sourceImage": image["selfLink"], "sourceImageId": image["id"]}
        return {name: value for name, value in fields.items() if value}


class Attachment(NamedTuple):
    disk: Disk
    is_new: bool
    fields: Json  # initializeParams is input only: these name the disk that was made from it


def attachments(
    site: Site, scope: str, request: Json, machine: MachineType, existing: Collection[Disk]
) -> list[Attachment]:
    """Check an instance's disks. The new ones are not yet in any collection."""
    wanted = request.get("disks", [])
    if not wanted or [each for each in wanted if each.get("boot")] != wanted[:1]:
        raise invalid_field("resource.disks", "", "The first disk, and no other, must boot.")
    found: list[Attachment] = []
    for index, given in enumerate(wanted):
        field = f"resource.disks[{index}]"
        if is_new := "source" not in given:
            name = f"{request['name']}-{index}" if index else request["name"]
            disk = _new_disk(site, scope, name, machine, given.get("initializeParams", {}), field)
        else:
            disk = existing.at(f"{field}.source", given["source"])
        if disk.scope != scope or disk.name in (each.disk.name for each in found):
            raise invalid_field(field, disk.name, "It is in another zone, or attached twice.")
        if not index and not (disk.image and is_new and disk.type != "hyperdisk-ml"):
            reason = "A boot disk needs a sourceImage, and a type other than hyperdisk-ml."
            raise invalid_field(f"{field}.initializeParams", "", reason)
        if machine.series == "g2" and disk.image and disk.image.project.startswith("deeplearning"):
            raise bad_request(f"{machine.name} cannot boot from a Deep Learning VM image.")
        if disk.type not in machine.disk_types:
            raise bad_request(
                f"{disk.type} disk type cannot be used by {machine.name} machine type."
            )
        fields = _attached(index, "PERSISTENT", f"persistent-disk-{index}", disk.gigabytes)
        fields |= {key: value for key, value in given.items() if key != "initializeParams"}
        found.append(Attachment(disk, is_new, fields | {"source": disk.link}))
    return found


def local_ssds(machine: MachineType, first_index: int) -> list[Json]:
    """Those that come with the machine type, asked for or not."""
    return [
        _attached(first_index + number, "SCRATCH", f"local-ssd-{number}", _LOCAL_SSD_GB)
        | {"autoDelete": True, "interface": "NVME"}
        for number in range(machine.local_ssds)
    ]


def _attached(index: int, kind: str, device: str, gigabytes: int) -> Json:
    return {
        "kind": "compute#attachedDisk",
        "type": kind,
        "mode": "READ_WRITE",
        "deviceName": device,
        "index": index,
        "boot": False,
        "autoDelete": False,
        "diskSizeGb": str(gigabytes),
    }


def _new_disk(
    site: Site, scope: str, name: str, machine: MachineType, given: Json, field: str
) -> Disk:
    renamed = {"diskName": "name", "diskSizeGb": "sizeGb", "diskType": "type"}
    request = {"name": name, "type": f"{scope}/diskTypes/{machine.disk_types[0]}"}
    request |= {renamed.get(key, key): value for key, value in given.items()}
    return Disk(site, scope, request, f"{field}.initializeParams")


def _image(site: Site, field: str, url: str | None) -> images.Image | None:
    if url is None:
        return None
    project, _, name = parse_url(field, url, "images")
    return images.find(project or site.project.id, name)
