"""What a project must have to make a slice in the Cloud TPU API: roles, and room in its quota."""

from collections.abc import Iterable

from tpudeck.cloud.apis import Apis, Json
from tpudeck.cloud.provider import Needs
from tpudeck.cloud.quotas import ask_for_more
from tpudeck.model import accelerators
from tpudeck.model.accelerators import Accelerator
from tpudeck.model.checks import Check
from tpudeck.model.slices import Slice

QUOTA = "TPU quota"
NEEDS = Needs(
    apis=("tpu", "compute"),
    roles={f"tpu.nodes.{v}": "tpu.admin" for v in ("list", "get", "create", "update", "delete")},
    quota=QUOTA,
    queue_flag="--queued",
)
_METRICS = {"v5e": "v5s-litepod"}  # the others go by their generation's name


async def check(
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
        return Check(QUOTA, None, f"Google lists no quota for {name} by the name that is known.")
    told = ", and ".join(
        f"{used[pricing]} of {'any number' if limit < 0 else limit} {pricing}"
        for pricing, limit in limits.items()
    )
    detail = f"{wanted.name} counts as {wanted.size}. {zone} has in use {told}."
    fits = [p for p, limit in limits.items() if limit < 0 or used[p] + wanted.size <= limit]
    if "spot" in fits:
        return Check(QUOTA, True, detail)
    more = f"ask for more at {ask_for_more(project)}"
    if fits:
        return Check(QUOTA, None, detail, f"Add --on-demand to `tpudeck up`, or {more}")
    fix = f"Delete dead slices, which `tpudeck list` shows, or {more}"
    return Check(QUOTA, False if len(limits) == 2 else None, detail, fix)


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
