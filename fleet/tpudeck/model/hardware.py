"""Whatever a person can ask for: a TPU type, a TPU generation with a topology, or GPUs."""

import itertools
import math
import re

from tpudeck.errors import InvalidInput
from tpudeck.model import accelerators, gpus
from tpudeck.model.accelerators import Accelerator, Generation
from tpudeck.model.gpus import GpuVm

Hardware = Accelerator | GpuVm

_SQUARES = "1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"
_SMALL_CUBES = "2x2x1", "2x2x2", "2x2x4", "2x4x4"
_SHAPE = re.compile(r"[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}")


def parse(text: str, topology: str | None = None) -> Hardware:
    if gpus.is_gpu_name(text):
        if topology:
            raise InvalidInput("A topology is for TPUs. Give GPUs a count instead, as in a100:4.")
        return gpus.parse(text)
    if not topology:
        return accelerators.parse(text)
    sized = accelerators.recognise(text)
    generation = (
        sized or accelerators.recognise(f"{text}-8") or accelerators.parse(text)
    ).generation
    check_topology(generation, topology)
    shaped = Accelerator(generation, chips_in(topology) * generation.units_per_chip)
    if sized and sized != shaped:
        raise InvalidInput(
            f"The topology {topology} is a {shaped.name}, not a {sized.name}."
            f" Ask for -a {generation.name} with it, or leave it out."
        )
    return accelerators.parse(shaped.name)


def check_topology(generation: Generation, topology: str) -> None:
    flat = generation.units_per_chip == 1
    if topology not in (_SQUARES if flat else _SMALL_CUBES) and (flat or not _is_cubes(topology)):
        choices = _SQUARES if flat else (*_SMALL_CUBES, "or multiples of four such as 4x4x8")
        raise InvalidInput(
            f"{generation.name} has no topology {topology!r}. It has {', '.join(choices)}."
        )


def chips_in(topology: str | None) -> int:
    """Return the number of chips, or 0 if this is no topology."""
    if not (topology and _SHAPE.fullmatch(topology)):
        return 0
    return math.prod(map(int, topology.split("x")))


def usual_topology(accelerator: Accelerator) -> str:
    """Return the most compact topology of that size."""
    listed = _SQUARES if accelerator.generation.units_per_chip == 1 else _SMALL_CUBES
    if small := [each for each in listed if chips_in(each) == accelerator.chips]:
        return small[0]
    cubes = accelerator.chips // 64
    sides = [side for side in range(1, cubes + 1) if cubes % side == 0]
    shapes = (s for s in itertools.combinations_with_replacement(sides, 3) if math.prod(s) == cubes)
    return "x".join(str(4 * side) for side in min(shapes, key=sum))


def _is_cubes(topology: str) -> bool:
    axes = topology.split("x") if chips_in(topology) else []
    return len(axes) == 3 and all(int(axis) % 4 == 0 for axis in axes)
