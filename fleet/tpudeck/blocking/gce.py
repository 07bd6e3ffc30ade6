"""A GPU VM and its run, for a script or a notebook."""

from typing import Self

from msgspec.structs import replace

from tpudeck.blocking.arguments import checked
from tpudeck.blocking.tpu import TPU
from tpudeck.model import gpus
from tpudeck.model.slices import SliceSpec

DEFAULT_ZONE = "us-central1-a"


@checked
class GCE(TPU):
    """A GPU VM, with every method of `TPU`."""

    def __init__(
        self,
        name: str,
        machine_type: str = "a2-highgpu-1g",
        zone: str = DEFAULT_ZONE,
        project: str | None = None,
        preemptible: bool = True,
        image: str | None = None,
        disk_gb: int | None = None,
    ) -> None:
        super().__init__(name, gpus.parse(machine_type).name, zone, project, preemptible)
        self.image, self.disk_gb = image, disk_gb

    @classmethod
    def gpu(
        cls,
        name: str,
        gpu: str = "a100",
        zone: str = DEFAULT_ZONE,
        project: str | None = None,
        preemptible: bool = True,
        image: str | None = None,
        disk_gb: int | None = None,
    ) -> Self:
        """Name a VM by its GPU, which may have a count, as in a100x4 or a100:4."""
        return cls(name, gpu, zone, project, preemptible, image, disk_gb)

    def _spec(self) -> SliceSpec:
        return replace(super()._spec(), image=self.image, disk_gb=self.disk_gb)

    def stop(self) -> None:
        """Power it off, keeping its disk."""
        self._call(lambda fleet, say: fleet.stop(self.name, say))

    def start(self) -> None:
        self._call(lambda fleet, say: fleet.start(self.name, say))
