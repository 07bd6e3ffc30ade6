"""Every method that is served."""

from tpudeck_emulator.api.compute import (
    catalogue,
    groups,
    instances,
    network,
    operations,
    project,
    reservations,
)

ROUTES = tuple(
    route
    for part in (instances, groups, operations, catalogue, project, network, reservations)
    for route in part.ROUTES
)
