"""The same slice, of another type."""

from msgspec.structs import replace

from tpudeck.errors import Conflict
from tpudeck.model import hardware
from tpudeck.model.slices import Slice
from tpudeck.services import Services


async def resized(services: Services, slice: Slice, accelerator: str) -> Slice:
    """Refuses a type that its zone does not offer, before anything is deleted."""
    slice.require("recreate")
    slice.require("resize")
    wanted = hardware.parse(accelerator).name
    if wanted == slice.accelerator:
        raise Conflict(f"{slice.ref.name} is a {wanted} already.")
    blueprint = await services.providers.of_hosts(slice.ref).redesign(slice, wanted)
    return replace(slice, accelerator=wanted, blueprint=blueprint)
