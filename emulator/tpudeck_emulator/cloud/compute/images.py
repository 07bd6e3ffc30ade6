"""The public images, one for each family."""

import zlib
from typing import NamedTuple

from tpudeck_emulator.cloud.compute.errors import not_found
from tpudeck_emulator.cloud.status import Json


class Image(NamedTuple):
    project: str
    family: str
    gigabytes: int = 10

    @property
    def name(self) -> str:
        return f"{self.family}-v20261104"

    @property
    def has_gpu_driver(self) -> bool:
        return "nvidia" in self.family

    def resource(self, origin: str) -> Json:
        features = ("VIRTIO_SCSI_MULTIQUEUE", "UEFI_COMPATIBLE", "GVNIC")
        return {
            "kind": "compute#image",
            "id": str(zlib.crc32(self.name.encode()) * 1_000_003),
            "creationTimestamp": "2026-11-04T09:00:00.000-08:00",
            "name": self.name,
            "family": self.family,
            "status": "READY",
            "architecture": "X86_64",
            "diskSizeGb": str(self.gigabytes),
            "guestOsFeatures": [{"type": feature} for feature in features],
            "selfLink": f"{origin}/compute/v1/projects/{self.project}/global/images/{self.name}",
        }


_ACCELERATED, _DEEP_LEARNING = "ubuntu-os-accelerator-images", "deeplearning-platform-release"
_IMAGES = (
    Image("debian-cloud", "debian-12"),
    Image("debian-cloud", "debian-13"),
    Image("ubuntu-os-cloud", "ubuntu-2204-lts"),
    Image("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"),
    Image("ubuntu-os-cloud", "ubuntu-minimal-2404-lts-amd64"),
    Image(_ACCELERATED, "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"),
    Image(_ACCELERATED, "ubuntu-accel-2404-amd64-tpu-tpu7x"),
    Image(_ACCELERATED, "ubuntu-accelerator-2204-amd64-with-nvidia-580"),
    Image(_ACCELERATED, "ubuntu-accelerator-2404-amd64-with-nvidia-580"),
    Image(_DEEP_LEARNING, "common-cu129-ubuntu-2204-nvidia-580", 50),
    Image(_DEEP_LEARNING, "common-cu129-ubuntu-2404-nvidia-580", 50),
)


def find(project: str, name: str) -> Image:
    """By its name, or by `family/FAMILY`."""
    for image in _IMAGES:
        if image.project == project and name in (image.name, f"family/{image.family}"):
            return image
    raise not_found(f"projects/{project}/global/images/{name}")
