"""What the methods of `Arrangements` that concern Compute Engine do, inside the emulator."""

from tpudeck_emulator.cloud.compute import reservations
from tpudeck_emulator.cloud.compute.capacity import GPU_METRICS
from tpudeck_emulator.cloud.compute.machine_types import ZONES
from tpudeck_emulator.cloud.setup import AMPLE
from tpudeck_emulator.controls import Controls, require_range
from tpudeck_emulator.errors import unknown


class ComputeArranging(Controls):
    async def set_gpu_quota(self, metric: str, limit: int, project: str | None) -> None:
        if metric not in GPU_METRICS:
            raise unknown("GPU quota", metric, GPU_METRICS)
        require_range("GPUs", limit, 0, AMPLE)
        self._projects(project)[0].compute.capacity.gpu_limits[metric] = limit

    async def add_reservation(self, name: str, zone: str, kind: str, project: str | None) -> None:
        if kind not in reservations.KINDS:
            raise unknown("kind of reservation", kind, reservations.KINDS)
        if zone not in ZONES:
            raise unknown("zone", zone, ZONES)
        engine = self._projects(project)[0].compute
        engine.reservations.add(reservations.Reservation(engine.site, zone, name, kind))

    async def expire_operations(self, project: str | None) -> None:
        self._projects(project)[0].compute.expire_operations(older_than=0)
