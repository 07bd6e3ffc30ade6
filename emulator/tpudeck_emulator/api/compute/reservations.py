"""A zone's reservations."""

from operator import attrgetter

from tpudeck_emulator.api.compute.calls import ZONE
from tpudeck_emulator.api.compute.listing import reading

ROUTES = tuple(reading("reservations", ZONE, "reservation", attrgetter("reservations")))
