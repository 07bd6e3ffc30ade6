"""Every method that is served."""

from tpudeck_emulator.api.compute import catalogue, groups, instances, network, operations, project

ROUTES = tuple(
    route
    for part in (instances, groups, operations, catalogue, project, network)
    for route in part.ROUTES
)
