"""The Service Usage API: which APIs are on (v1), and the limits of TPU quota (v1beta1)."""

from tpudeck_emulator.api.routing import PAGING, Request, Route
from tpudeck_emulator.cloud.accelerators import ZONES, region_of
from tpudeck_emulator.cloud.setup import APIS, TPU_METRICS
from tpudeck_emulator.cloud.status import ApiError, Code, Json

_LARGEST_BATCH = 30


def _service(request: Request, api: str) -> Json:
    project = request.project
    if not api.endswith(".googleapis.com"):
        message = f"Not found or permission denied for service(s): {api}."
        raise ApiError(Code.PERMISSION_DENIED, message)
    is_on = api in APIS and api not in project.setup.disabled_apis
    if api == "cloudbilling.googleapis.com" and project.faults.in_force("billing-off", None):
        is_on = False
    parent = f"projects/{project.identity.number}"
    service = {
        "name": f"{parent}/services/{api}",
        "parent": parent,
        "config": {"name": api},
        "state": "ENABLED" if is_on else "DISABLED",
    }
    return request.encode("usage.Service", service)


def _batch_get(request: Request) -> Json:
    names = [name.partition("/services/") for name in request.query.get("names", "").split(",")]
    parents = {f"projects/{name}" for name in request.project.identity}
    if len(names) > _LARGEST_BATCH or any(parent not in parents for parent, _, _ in names):
        message = f"Give 1 to {_LARGEST_BATCH} names of the form PARENT/services/SERVICE."
        raise ApiError(Code.INVALID_ARGUMENT, message)
    return {"services": [_service(request, api) for _, _, api in names]}


def _tpu_metric(request: Request, generation: str, is_spot: bool) -> Json:
    """The first bucket holds wherever no other names the place. A zero is left out of the JSON."""
    project = request.project
    short = f"tpu-{TPU_METRICS[generation]}{'-preemptible' * is_spot}"
    name = (
        f"projects/{project.identity.number}/services/tpu.googleapis.com/"
        f"consumerQuotaMetrics/tpu.googleapis.com%2F{short}"
    )
    metric, limits = f"tpu.googleapis.com/{short}", []
    for scope, places in (("zone", ZONES), ("region", sorted(set(map(region_of, ZONES))))):
        buckets: list[Json] = [{}]
        for place in places:
            allowed = project.quotas.tpu_limit(generation, is_spot, scope == "region", place)
            limit = {"effectiveLimit": str(allowed)} if allowed else {}
            buckets.append(limit | {"dimensions": {scope: place}})
        limits.append(
            {
                "name": f"{name}/limits/%2Fproject%2F{scope}",
                "metric": metric,
                "unit": f"1/{{project}}/{{{scope}}}",
                "isPrecise": True,
                "quotaBuckets": buckets,
            }
        )
    return {"name": name, "metric": metric, "unit": "1", "consumerQuotaLimits": limits}


def _list_tpu_metrics(request: Request) -> Json:
    pools = {f"{name} {spot}": (name, spot) for name in TPU_METRICS for spot in (False, True)}
    return request.page("metrics", pools, lambda pool: _tpu_metric(request, *pool))


_ALL = "/projects/{project}/services"
_GET = "serviceusage.services.get"

ROUTES = (
    Route("GET", f"/v1{_ALL}/{{id}}", lambda r: _service(r, r.path["id"]), permission=_GET),
    Route("GET", f"/v1{_ALL}:batchGet", _batch_get, ("names",), permission=_GET),
    Route(
        "GET",
        f"/v1beta1{_ALL}/tpu.googleapis.com/consumerQuotaMetrics",
        _list_tpu_metrics,
        (*PAGING, "view"),
        permission="serviceusage.quotas.get",
    ),
)
