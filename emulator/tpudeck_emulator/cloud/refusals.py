"""The ways in which the TPU API turns a create down, which call for different remedies."""

from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.status import ApiError, Code, error_info, with_event_id
from tpudeck_emulator.settings import ProjectId


def stock_out(zone: str) -> ApiError:
    message = (
        f'There is no more capacity in the zone "{zone}"; you can try in another zone where '
        "Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)"
    )
    return ApiError(Code.RESOURCE_EXHAUSTED, with_event_id(message))


def not_admitted(node: Node) -> ApiError:
    message = (
        "User does not have permission to submit requests into this queue for accelerator type "
        f'"{node.shape.name}" in location {node.zone}.'
    )
    return ApiError(Code.PERMISSION_DENIED, with_event_id(message))


def no_queue(node: Node) -> ApiError:
    where = f'accelerator type "{node.shape.name}" in location {node.zone}'
    return ApiError(Code.INVALID_ARGUMENT, with_event_id(f"Queueing is not supported for {where}."))


def opaque() -> ApiError:
    return ApiError(Code.INTERNAL, with_event_id("an internal error has occurred"))


def over_quota(node: Node, metric: str, allowed: int, regional: bool) -> ApiError:
    family = "".join(map(str.capitalize, metric.split("-"))) if "-" in metric else metric.upper()
    spot = "Preemptible" if node.uses_spot_quota else ""
    scope, place = ("Region", region_of(node.zone)) if regional else ("Zone", node.zone)
    limit, where = f"TPU{family}{spot}PerProjectPer{scope}ForTPUAPI", f"{scope.lower()} {place}"
    violation = {
        "subject": f"project:{node.project.number}",
        "description": f"Quota '{limit}' exhausted. Limit {allowed} in {where}",
    }
    detail = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}
    message = f"Quota limit '{limit}' has been exceeded. Limit: {allowed} in {where}."
    return ApiError(Code.RESOURCE_EXHAUSTED, message, detail)


def out_of_addresses() -> ApiError:
    message = with_event_id("You have reached IN_USE_ADDRESSES limit.")
    return ApiError(Code.RESOURCE_EXHAUSTED, message)


def rate_limited(project: ProjectId) -> ApiError:
    service = "tpu.googleapis.com"
    message = (
        "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute' of service "
        f"'{service}' for consumer 'project_number:{project.number}'."
    )
    info = error_info("RATE_LIMIT_EXCEEDED", service=service, consumer=f"projects/{project.number}")
    return ApiError(Code.RESOURCE_EXHAUSTED, message, info)
