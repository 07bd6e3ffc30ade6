"""Which machine types Compute Engine offers, with which accelerators and disks, and where."""

from collections.abc import Iterator
from typing import NamedTuple

from tpudeck_emulator.cloud import accelerators

ZONES = sorted({*accelerators.ZONES, "us-central1-ai1a", "us-central1-f"})


class Accelerator(NamedTuple):
    name: str  # as in `acceleratorType`
    zones: list[str]
    mebibytes: int
    product: str = ""  # a GPU's name in nvidia-smi
    generation: str = ""  # a TPU's
    devices_per_chip: int = 1


def _zones(**by_region: str) -> list[str]:
    return [
        f"{region.replace('_', '-')}-{suffix}"
        for region, suffixes in by_region.items()
        for suffix in suffixes.split()
    ]


def _in_tpu_api(accelerator_type: str) -> list[str]:
    return [zone for zone in ZONES if accelerator_type in accelerators.offered_in(zone)]


_SMALL_GPU_ZONES = _zones(us_central1="a b c", us_east1="c d", us_west4="a", europe_west4="a b")
_A100_ZONES = _zones(us_central1="a b c f", us_west4="b", europe_west4="a b")
_A100_80_ZONES = _zones(us_central1="a c", us_east5="b", europe_west4="a")
_H100_ZONES = _zones(us_central1="a b c", us_east5="a", us_west4="a", europe_west4="b")
_H200_ZONES = _zones(us_central1="b", europe_west4="a")
_B200_ZONES = _zones(us_central1="b", europe_west4="b")

T4 = Accelerator("nvidia-tesla-t4", [*_SMALL_GPU_ZONES, "us-central1-f"], 15360, "Tesla T4")
_L4 = Accelerator("nvidia-l4", _SMALL_GPU_ZONES, 23034, "NVIDIA L4")
_A100 = Accelerator("nvidia-tesla-a100", _A100_ZONES, 40960, "NVIDIA A100-SXM4-40GB")
_A100_80 = Accelerator("nvidia-a100-80gb", _A100_80_ZONES, 81920, "NVIDIA A100-SXM4-80GB")
_H100 = Accelerator("nvidia-h100-80gb", _H100_ZONES, 81559, "NVIDIA H100 80GB HBM3")
_H100_MEGA = _H100._replace(name="nvidia-h100-mega-80gb")
_H200 = Accelerator("nvidia-h200-141gb", _H200_ZONES, 143771, "NVIDIA H200")
_B200 = Accelerator("nvidia-b200", _B200_ZONES, 183359, "NVIDIA B200")
_V5P = Accelerator("ct5p", _in_tpu_api("v5p-8"), 95 << 10, generation="v5p")
_V6E = Accelerator("ct6e", _in_tpu_api("v6e-4"), 32 << 10, generation="v6e")
_TPU7X = Accelerator("tpu7x", _zones(us_central1="c ai1a"), 192 << 10, "", "tpu7x", 2)

# The first is the default. Hyperdisk ML holds data, and never boots.
_PERSISTENT = ("pd-standard", "pd-balanced", "pd-ssd")
_NO_STANDARD = ("pd-balanced", "pd-ssd", "hyperdisk-ml")
_HYPERDISK = ("hyperdisk-balanced", "hyperdisk-ml")
DISK_TYPES = (*_PERSISTENT, *_HYPERDISK)


class MachineType(NamedTuple):
    name: str
    cpus: int
    gibibytes: float
    disk_types: tuple[str, ...] = _PERSISTENT
    accelerator: Accelerator | None = None
    chips: int = 0
    local_ssds: int = 0

    @property
    def series(self) -> str:
        return self.name.partition("-")[0]

    @property
    def zones(self) -> list[str]:
        return self.accelerator.zones if self.accelerator else ZONES


def _general() -> Iterator[MachineType]:
    for name, gibibytes in (("micro", 1), ("small", 2), ("medium", 4)):
        yield MachineType(f"e2-{name}", 2, gibibytes)
    for family, each, most in (
        ("e2-standard", 4, 32),
        ("e2-highmem", 8, 16),
        ("e2-highcpu", 1, 32),
        ("n1-standard", 3.75, 96),
        ("n1-highmem", 6.5, 96),
    ):
        for cpus in (2, 4, 8, 16, 32, 64, 96):
            if cpus <= most:
                yield MachineType(f"{family}-{cpus}", cpus, cpus * each)


def _with_gpus() -> Iterator[MachineType]:
    for cpus, gpus in ((4, 1), (8, 1), (12, 1), (16, 1), (24, 2), (32, 1), (48, 4), (96, 8)):
        yield MachineType(f"g2-standard-{cpus}", cpus, cpus * 4, _NO_STANDARD, _L4, gpus)
    a2, a3 = (*_PERSISTENT, "hyperdisk-ml"), (*_NO_STANDARD, "hyperdisk-balanced")
    for n in (1, 2, 4, 8):
        yield MachineType(f"a2-highgpu-{n}g", 12 * n, 85 * n, a2, _A100, n)
        yield MachineType(f"a2-ultragpu-{n}g", 12 * n, 170 * n, a2, _A100_80, n, n)
        yield MachineType(f"a3-highgpu-{n}g", 26 * n, 234 * n, a3, _H100, n, 2 * n)
    yield MachineType("a3-megagpu-8g", 208, 1872, a3, _H100_MEGA, 8, 16)
    yield MachineType("a3-ultragpu-8g", 224, 2952, _HYPERDISK, _H200, 8, 32)
    yield MachineType("a4-highgpu-8g", 224, 3968, _HYPERDISK, _B200, 8, 32)


_WITH_TPUS = (
    MachineType("ct5p-hightpu-4t", 208, 448, ("pd-balanced", "hyperdisk-ml"), _V5P, 4),
    MachineType("ct6e-standard-1t", 44, 176, _HYPERDISK, _V6E, 1),
    MachineType("ct6e-standard-4t", 180, 720, _HYPERDISK, _V6E, 4),
    MachineType("ct6e-standard-8t", 360, 1440, _HYPERDISK, _V6E, 8),
    MachineType("tpu7x-standard-4t", 224, 960, _HYPERDISK, _TPU7X, 4),
)
MACHINE_TYPES = {each.name: each for each in (*_general(), *_with_gpus(), *_WITH_TPUS)}


def topologies(accelerator: Accelerator) -> list[str]:
    """The shapes of a TPU's slices. TPU7x has those of v5p."""
    like = "v6e" if accelerator is _V6E else "v5p"
    return [
        shape.topology
        for shapes in accelerators.offered_in("us-east5-a").values()
        for shape in shapes
        if shape.generation.prefix == like
    ]
