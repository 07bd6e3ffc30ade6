"""Operations in zones, in regions and global."""

from collections.abc import Iterator
from operator import attrgetter

from tpudeck_emulator.api.compute.calls import GLOBAL, REGION, ZONE, read
from tpudeck_emulator.api.compute.listing import (
    ALL_REGIONS,
    ALL_ZONES,
    aggregating,
    member,
    reading,
)
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.status import Json

_OPERATIONS = attrgetter("operations")
_LONGEST_WAIT = 120


async def _wait(request: Request) -> Json:
    operation: Operation = member(request, _OPERATIONS)
    await operation.wait(_LONGEST_WAIT)
    return operation.resource()


def _routes() -> Iterator[Route]:
    for word, scope in (("zone", ZONE), ("region", REGION), ("global", GLOBAL)):
        yield from reading(f"{word}Operations", scope, "operation", _OPERATIONS)
        yield read(f"{word}Operations.wait", scope + "/operations/{id}/wait", _wait, method="POST")
    everywhere = ["global", *ALL_REGIONS, *ALL_ZONES]
    yield aggregating("globalOperations", "operation", everywhere, _OPERATIONS)


ROUTES = tuple(_routes())
