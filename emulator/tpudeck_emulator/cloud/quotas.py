"""What a project may use of external addresses and of TPUs, and what it does."""

from typing import TYPE_CHECKING

from tpudeck_emulator.cloud import refusals
from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.setup import AMPLE

if TYPE_CHECKING:
    from tpudeck_emulator.cloud.project import Project


class Quotas:
    def __init__(self, project: "Project") -> None:
        self._project = project

    def addresses_in_use(self, region: str) -> int:
        return sum(
            region_of(zone) == region
            for zone, host in self._project.hosts()
            if host.external_ip and not host.is_gone
        )

    def has_addresses(self, zone: str, count: int) -> bool:
        return self.addresses_in_use(region_of(zone)) + count <= self._project.setup.address_limit

    def tpu_limit(self, generation: str, is_spot: bool, zone: str | None) -> int:
        if self._project.faults.in_force("quota", zone):
            return 0
        return self._project.setup.tpu_limits.get((generation, is_spot), AMPLE)

    def check_tpus(self, new: list[Node]) -> None:
        """A queued resource holds its quota in every state, with or without its nodes."""
        project = self._project
        holders = {*new, *project.nodes.values()}
        holders.update(node for each in project.queue.requests.values() for node in each.nodes)
        for pool, node in {_pool(node): node for node in new}.items():
            wanted = sum(
                int(each.shape.name.rpartition("-")[2]) for each in holders if _pool(each) == pool
            )
            if wanted > (limit := self.tpu_limit(*pool)):
                raise refusals.over_quota(node, limit)


def _pool(node: Node) -> tuple[str, bool, str]:
    return node.shape.generation.prefix, node.uses_spot_quota, node.zone
