"""Work that a scheduler runs and restarts on a slice, with no agent of tpudeck's."""

from msgspec import Struct


class Workload(Struct, frozen=True):
    restarts: int = 0
