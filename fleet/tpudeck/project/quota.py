"""Whether the project's limits leave room for a slice: its chips, and its external addresses."""

from collections.abc import Iterable

from tpudeck.cloud.apis import Apis, Json
from tpudeck.model import accelerators
from tpudeck.model.accelerators import Accelerator
from tpudeck.model.gpus import GpuVm
from tpudeck.model.hardware import Hardware
from tpudeck.model.slices import Slice
from tpudeck.project.checks import Check

ADDRESSES, CHIPS, COMPUTE = "address quota", "TPU quota", "accelerator quota"
# Later GPUs, and TPUs, are counted by family in Cloud Quotas, which a region does not tell.
_GPU_METRICS = {"t4": "T4", "l4": "L4", "a100": "A100", "a100-80gb": "A100_80GB"}
_METRICS = {"v5e": "v5s-litepod"}  # the others go by their generation's name


def _ask_for_more(project: str) -> str:
    return f"https://console.cloud.google.com/iam-admin/quotas?project={project}"


async def _of_region(apis: Apis, project: str, region: str) -> dict[str, Json]:
    path = f"projects/{project}/regions/{region}"
    found = await apis.get(f"read the quotas of {region}", "compute", path) or {}
    return {quota["metric"]: quota for quota in found.get("quotas", ())}


async def on_compute(apis: Apis, project: str, region: str, wanted: Hardware) -> Check:
    quotas, metric = (
        await _of_region(apis, project, region),
        f"NVIDIA_{_GPU_METRICS.get(wanted.chip)}_GPUS",
    )
    if not isinstance(wanted, GpuVm) or metric not in quotas:
        detail = (
            f"{region} does not tell its limit on {wanted.chip}, which is apart from the TPU API's."
        )
        return Check(COMPUTE, None, detail, f"Look it up at {_ask_for_more(project)}")
    # With no quota of their own, spot VMs use the ordinary one.
    spot = quotas.get(f"PREEMPTIBLE_{metric}", {})
    kinds = {"spot": spot if spot.get("limit") else quotas[metric], "on-demand": quotas[metric]}
    counts = {p: (int(q.get("usage", 0)), int(q.get("limit", 0))) for p, q in kinds.items()}
    told = ", and ".join(f"{used} of {limit} {p}" for p, (used, limit) in counts.items())
    needed = wanted.machine.gpus
    fits = [p for p, (used, limit) in counts.items() if limit < 0 or used + needed <= limit]
    detail = f"{wanted.name} has {needed} of the {wanted.chip}. {region} has in use {told}."
    if "spot" in fits:
        return Check(COMPUTE, True, detail)
    fix = f"{'Add --on-demand to `tpudeck up`, or ask' if fits else 'Ask'} for more {metric} at"
    return Check(COMPUTE, None if fits else False, detail, f"{fix} {_ask_for_more(project)}")


async def addresses(apis: Apis, project: str, region: str, hosts: int) -> Check:
    quota = (await _of_region(apis, project, region)).get("IN_USE_ADDRESSES")
    if quota is None:
        return Check(ADDRESSES, None, f"{region} does not tell its limit on external addresses.")
    limit, used = int(quota.get("limit", 0)), int(quota.get("usage", 0))
    detail = f"{used} of the {limit} external addresses allowed in {region} are in use"
    if limit < 0 or used + hosts <= limit:
        return Check(ADDRESSES, True, f"{detail}.")
    return Check(
        ADDRESSES,
        False,
        f"{detail}, and this needs {hosts} more, one for each host.",
        "Add --internal-ips to `tpudeck up`, or ask for more IN_USE_ADDRESSES at"
        f" {_ask_for_more(project)}",
    )


async def chips(
    apis: Apis, project: str, zone: str, wanted: Accelerator, others: Iterable[Slice]
) -> Check:
    """Spot and on-demand are counted apart. Google tells the limits, and not what is in use."""
    path = f"projects/{project}/services/tpu.googleapis.com/consumerQuotaMetrics"
    metrics = await apis.items("read the TPU quotas", "serviceusage/v1beta1", path, "metrics")
    name = wanted.generation.name
    stem = f"tpu.googleapis.com/tpu-{_METRICS.get(name, name)}"
    used = {"spot": 0, "on-demand": 0}
    for slice in others:
        kind = accelerators.recognise(slice.accelerator)
        pool = "spot" if slice.pricing == "flex-start" else slice.pricing
        if slice.ref.zone == zone and pool in used and kind:
            used[pool] += kind.size * slice.count * (kind.generation == wanted.generation)
    limits = {
        pricing: limit
        for pricing, metric in (("spot", f"{stem}-preemptible"), ("on-demand", stem))
        if (limit := _limit(metrics, metric, zone)) is not None
    }
    if not limits:
        return Check(CHIPS, None, f"Google lists no quota for {name} by the name that is known.")
    told = ", and ".join(
        f"{used[pricing]} of {'any number' if limit < 0 else limit} {pricing}"
        for pricing, limit in limits.items()
    )
    detail = f"{wanted.name} counts as {wanted.size}. {zone} has in use {told}."
    fits = [p for p, limit in limits.items() if limit < 0 or used[p] + wanted.size <= limit]
    if "spot" in fits:
        return Check(CHIPS, True, detail)
    more = f"ask for more at {_ask_for_more(project)}"
    if fits:
        return Check(CHIPS, None, detail, f"Add --on-demand to `tpudeck up`, or {more}")
    fix = f"Delete dead slices, which `tpudeck list` shows, or {more}"
    return Check(CHIPS, False if len(limits) == 2 else None, detail, fix)


def _limit(metrics: list[Json], metric: str, zone: str) -> int | None:
    """-1 is no limit. A bucket without dimensions holds wherever no other names the zone."""
    by_zone = {
        bucket.get("dimensions", {}).get("zone"): int(bucket.get("effectiveLimit", 0))
        for entry in metrics
        if entry.get("metric") == metric
        for limit in entry.get("consumerQuotaLimits", ())
        if "{zone}" in limit.get("unit", "")
        for bucket in limit.get("quotaBuckets", ())
    }
    return by_zone.get(zone, by_zone.get(None))
