"""The TPU API's kinds of RESOURCE_EXHAUSTED, which call for different remedies."""

from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.status import ApiError, Code, error_info, with_event_id
from tpudeck_emulator.settings import ProjectId


def stock_out(zone: str) -> ApiError:
    message = (
        f'There is no more capacity in the zone "{zone}"; you can try in another zone where '
        "Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)"
    )
    return ApiError(Code.RESOURCE_EXHAUSTED, with_event_id(message))


def over_quota(node: Node, allowed: int) -> ApiError:
    family = node.shape.generation.prefix.upper().replace("LITEPOD", "sLitepod")
    limit = f"TPU{family}{'Preemptible' * node.uses_spot_quota}PerProjectPerZoneForTPUAPI"
    violation = {
        "subject": f"project:{node.project.number}",
        "description": f"Quota '{limit}' exhausted. Limit {allowed} in zone {node.zone}",
    }
    detail = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}
    message = f"Quota limit '{limit}' has been exceeded. Limit: {allowed} in zone {node.zone}."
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
