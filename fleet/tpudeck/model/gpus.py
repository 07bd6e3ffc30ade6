"""What a name such as a100:4 means: a machine type, with its cores, memory and GPUs."""

import re
from typing import NamedTuple

from tpudeck.errors import InvalidInput, did_you_mean


class Machine(NamedTuple):
    family: str | None  # as its core and memory SKUs name it; None if the GPU's includes the host
    cores: int
    gib: int
    gpu: str
    gpus: int


def attached(machine_type: str, gpu: str, count: int) -> str:
    """Name an N1 machine, whose type does not say which GPUs it was given."""
    return f"{machine_type}+{gpu}x{count}" if count > 1 else f"{machine_type}+{gpu}"


_G2_GPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}

MACHINES = {
    **{f"a2-highgpu-{n}g": Machine("a2", 12 * n, 85 * n, "a100", n) for n in (1, 2, 4, 8)},
    "a2-megagpu-16g": Machine("a2", 96, 1360, "a100", 16),
    **{f"a2-ultragpu-{n}g": Machine("a2", 12 * n, 170 * n, "a100-80gb", n) for n in (1, 2, 4, 8)},
    **{f"a3-highgpu-{n}g": Machine("a3", 26 * n, 234 * n, "h100", n) for n in (1, 2, 4, 8)},
    "a3-megagpu-8g": Machine("a3plus", 208, 1872, "h100-mega", 8),
    "a3-ultragpu-8g": Machine("a3ultra", 224, 2952, "h200", 8),
    "a4-highgpu-8g": Machine(None, 224, 3968, "b200", 8),
    **{f"g2-standard-{n}": Machine("g2", n, 4 * n, "l4", gpus) for n, gpus in _G2_GPUS.items()},
    **{
        attached(f"n1-{kind}-{n}", "t4", gpus): Machine("n1", n, int(n * gib), "t4", gpus)
        for kind, gib in (("standard", 3.75), ("highmem", 6.5))
        for n in (4, 8, 16, 32, 64, 96)
        for gpus in (1, 2, 4)
        if n <= 48 or gpus == 4
    },
}
# Where several machines have the same GPUs.
_USUAL = "g2-standard-8", "n1-standard-8+t4", "n1-standard-16+t4x2", "n1-standard-32+t4x4"

# A few zones that have each, for hints only.
ZONES = {
    "t4": ("us-central1-a", "us-east1-d", "europe-west4-a"),
    "l4": ("us-central1-a", "us-east1-d", "europe-west4-a"),
    "a100": ("us-central1-a", "us-central1-b", "europe-west4-a"),
    "a100-80gb": ("us-central1-a", "us-central1-c", "europe-west4-a"),
    "h100": ("us-central1-a", "us-east5-a", "europe-west4-b"),
    "h100-mega": ("us-central1-a", "us-central1-c", "europe-west4-b"),
    "h200": ("us-central1-b", "europe-west4-a"),
    "b200": ("us-central1-b",),
}
_SPELLINGS = {**{gpu: gpu for gpu in ZONES}, "a100-80": "a100-80gb", "h100mega": "h100-mega"}
_GPU_AND_COUNT = re.compile(r"(.+?)(?:[:x]([0-9]{1,4}))?")
_WITH_GPUS = re.compile(r"(a[2-9]x?|g[2-9])-.*|.*\+.*")


class GpuVm(NamedTuple):
    name: str
    machine: Machine
    hosts: int = 1

    @property
    def machine_type(self) -> str:
        return self.name.partition("+")[0]

    @property
    def chip(self) -> str:
        return self.machine.gpu

    @property
    def zones(self) -> tuple[str, ...]:
        return ZONES[self.machine.gpu]


def has_gpus(name: str) -> bool:
    """Return True if a type that the cloud reported has GPUs, even one that is unknown here."""
    return bool(_WITH_GPUS.fullmatch(name))


def is_gpu_name(text: str) -> bool:
    """Return True if a person who typed this wants GPUs."""
    word = text.strip().lower()
    return has_gpus(word) or word.startswith(tuple(ZONES))


def parse(text: str, machine_type: str | None = None) -> GpuVm:
    """Read a machine's name, or a GPU with a count. No count means the fewest on offer."""
    if (word := text.strip().lower()) in MACHINES:
        return GpuVm(word, MACHINES[word])
    found = _GPU_AND_COUNT.fullmatch(word)
    if not found or (gpu := _SPELLINGS.get(found[1])) is None:
        raise InvalidInput(
            f"{text!r} is not a GPU.{did_you_mean(word, [*ZONES, *MACHINES])}"
            f" The GPUs are {', '.join(ZONES)}, with a count as in a100:4."
        )
    able = {name: machine for name, machine in MACHINES.items() if machine.gpu == gpu}
    if machine_type:
        types = dict.fromkeys(name.partition("+")[0] for name in able)
        if machine_type not in types:
            raise InvalidInput(f"{machine_type} takes no {gpu}. Choose from {', '.join(types)}.")
        able = {n: m for n, m in able.items() if n.partition("+")[0] == machine_type}
    counts = sorted({machine.gpus for machine in able.values()})
    if (count := int(found[2] or counts[0])) not in counts:
        choices = " or ".join(f"{gpu}:{each}" for each in counts)
        raise InvalidInput(
            f"No {machine_type or 'machine'} has {count} of the {gpu}. Try {choices}."
        )
    names = [name for name, machine in able.items() if machine.gpus == count]
    name = next((name for name in names if name in _USUAL), names[0])
    return GpuVm(name, MACHINES[name])
