"""Operations in zones, in regions and global."""

from collections.abc import Iterator

from tpudeck_emulator.api.compute.calls import GLOBAL, REGION, ZONE, read
from tpudeck_emulator.api.compute.listing import (
    ALL_REGIONS,
    ALL_ZONES,
    aggregating,
    member,
    reading,
)
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud.compute.engine import Engine
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.compute.resources import Collection
from tpudeck_emulator.cloud.status import Json

_LONGEST_WAIT = 120


def _kept(engine: Engine) -> Collection[Operation]:
    engine.expire_operations()
    return engine.operations


async def _wait(request: Request) -> Json:
    operation: Operation = member(request, _kept)
    await operation.wait(_LONGEST_WAIT)
    return operation.resource()


def _routes() -> Iterator[Route]:
    for word, scope in (("zone", ZONE), ("region", REGION), ("global", GLOBAL)):
        yield from reading(f"{word}Operations", scope, "operation", _kept)
        yield read(f"{word}Operations.wait", scope + "/operations/{id}/wait", _wait, method="POST")
    everywhere = ["global", *ALL_REGIONS, *ALL_ZONES]
    yield aggregating("globalOperations", "operation", everywhere, _kept)


ROUTES = tuple(_routes())
