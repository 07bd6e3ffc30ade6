"""Whether a zone, and the project's quota, have room for more instances."""

from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute.errors import OperationError
from tpudeck_emulator.cloud.compute.instance_rules import Spec
from tpudeck_emulator.cloud.compute.resources import Site
from tpudeck_emulator.cloud.faults import Faults
from tpudeck_emulator.cloud.quotas import Quotas

STOCK_OUT = "ZONE_RESOURCE_POOL_EXHAUSTED"


class Capacity:
    """The faults concern accelerators, so a plain VM can still be had."""

    def __init__(self, site: Site, faults: Faults, quotas: Quotas) -> None:
        self._site, self._faults, self._quotas = site, faults, quotas

    def is_struck(self, spec: Spec, fault: str) -> bool:
        return bool(spec.accelerator) and self._faults.in_force(fault, spec.zone)

    def shortage(
        self, spec: Spec, count: int = 1, stock_out: str = STOCK_OUT
    ) -> OperationError | None:
        if self.is_struck(spec, "quota"):
            return _over_quota(_metric(spec), spec.zone)
        if spec.is_public and not self._quotas.has_addresses(spec.zone, count):
            return _over_quota("IN_USE_ADDRESSES", spec.zone)
        if self.is_struck(spec, "stockout"):
            message = (
                f"The zone '{self._site.name(f'zones/{spec.zone}')}' does not have enough "
                "resources available to fulfill the request. Try a different zone, or try "
                "again later."
            )
            return OperationError(503, stock_out, message)
        return None


def _metric(spec: Spec) -> str:
    assert spec.accelerator
    if spec.accelerator.generation:
        return "TPUS_PER_TPU_FAMILY"
    if spec.machine.series in ("a3", "a4"):
        return "GPUS_PER_GPU_FAMILY"
    model = spec.accelerator.name.replace("tesla-", "").replace("-", "_").upper()
    return f"{'PREEMPTIBLE_' * spec.is_spot}{model}_GPUS"


def _over_quota(metric: str, zone: str) -> OperationError:
    message = f"Quota '{metric}' exceeded in region {region_of(zone)}."
    return OperationError(403, "QUOTA_EXCEEDED", message)
