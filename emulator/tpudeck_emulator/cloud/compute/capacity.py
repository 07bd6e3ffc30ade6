"""Whether a zone, and the project's quota, have room for more instances."""

from collections.abc import Callable, Iterable

from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute.errors import OperationError
from tpudeck_emulator.cloud.compute.instance import Instance
from tpudeck_emulator.cloud.compute.instance_rules import Spec
from tpudeck_emulator.cloud.compute.resources import Site
from tpudeck_emulator.cloud.faults import Faults
from tpudeck_emulator.cloud.quotas import Quotas
from tpudeck_emulator.cloud.setup import AMPLE

STOCK_OUT = "ZONE_RESOURCE_POOL_EXHAUSTED"
ALL_REGIONS = "GPUS_ALL_REGIONS"
REGIONAL_METRICS = tuple(
    f"{kind}NVIDIA_{model}_GPUS"
    for kind in ("", "PREEMPTIBLE_")
    for model in ("T4", "L4", "A100", "A100_80GB")
)
GPU_METRICS = (ALL_REGIONS, *REGIONAL_METRICS)


class Capacity:
    """The faults concern accelerators, so a plain VM can still be had."""

    def __init__(
        self,
        site: Site,
        faults: Faults,
        quotas: Quotas,
        instances: Callable[[], Iterable[Instance]],
    ) -> None:
        self._site, self._faults, self._quotas, self._instances = site, faults, quotas, instances
        self.gpu_limits = dict.fromkeys(GPU_METRICS, AMPLE)  # a region's holds in each region

    def gpus_in_use(self, metric: str, region: str | None = None) -> int:
        return sum(
            each.spec.chips
            for each in self._instances()
            if each.status == "RUNNING"
            and metric in self._gpu_metrics(each.spec)
            and (metric == ALL_REGIONS or region_of(each.zone) == region)
        )

    def _gpu_metrics(self, spec: Spec) -> list[str]:
        """Those that count it. With no quota for spot GPUs, they use the ordinary one."""
        if not spec.accelerator or spec.accelerator.generation:
            return []
        metric = _metric(spec)
        metric = metric if self.gpu_limits.get(metric) else metric.removeprefix("PREEMPTIBLE_")
        return [each for each in (metric, ALL_REGIONS) if each in self.gpu_limits]

    def is_struck(self, spec: Spec, fault: str) -> bool:
        return bool(spec.accelerator) and self._faults.in_force(fault, spec.zone)

    def shortage(
        self, spec: Spec, count: int = 1, stock_out: str = STOCK_OUT
    ) -> OperationError | None:
        if self.is_struck(spec, "quota"):
            return _over_quota(_metric(spec), spec.zone)
        for metric in self._gpu_metrics(spec):
            in_use = self.gpus_in_use(metric, region_of(spec.zone))
            if in_use + count * spec.chips > self.gpu_limits[metric]:
                return _over_quota(metric, spec.zone)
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
    where = "globally" if metric == ALL_REGIONS else f"in region {region_of(zone)}"
    message = f"Quota '{metric}' exceeded {where}."
    return OperationError(403, "QUOTA_EXCEEDED", message)
