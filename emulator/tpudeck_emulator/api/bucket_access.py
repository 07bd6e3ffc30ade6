"""The Cloud Storage JSON API, v1: who may do what in a bucket."""

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud.buckets import Bucket
from tpudeck_emulator.cloud.status import ApiError, Code, Json, ReasonError, condition_not_met


def _holds(request: Request, bucket: Bucket, permission: str) -> bool:
    caller = request.caller
    by_project = (caller.is_user or bucket.is_open_to_hosts) and caller.may(permission)
    return by_project or bucket.policy.grants(caller.member, permission)


def bucket_for(request: Request, action: str, name: str = "") -> Bucket:
    """The bucket of that name, or the one in the path, if the caller may do this there."""
    bucket = request.cloud.buckets.get(name or request.path["bucket"])
    permission = f"storage.{action}"
    if not _holds(request, bucket, permission):
        message = (
            f"{request.caller.email} does not have {permission} access to the Google Cloud Storage "
            f"bucket. Permission '{permission}' denied on resource (or it may not exist)."
        )
        raise ReasonError(403, "forbidden", message)
    return bucket


def _show(bucket: Bucket) -> Json:
    heading = {"kind": "storage#policy", "resourceId": f"projects/_/buckets/{bucket.name}"}
    return heading | bucket.policy.resource()


def _get_policy(request: Request) -> Json:
    return _show(bucket_for(request, "buckets.getIamPolicy"))


def _set_policy(request: Request) -> Json:
    bucket = bucket_for(request, "buckets.setIamPolicy")
    try:
        bucket.policy.replace(wire.decode("storage.Policy", request.body, "policy"))
    except ApiError as error:
        if error.code != Code.ABORTED:
            raise
        message = "At least one of the pre-conditions you specified did not hold."
        raise condition_not_met(message) from None
    return _show(bucket)


def _test_permissions(request: Request) -> Json:
    bucket = request.cloud.buckets.get(request.path["bucket"])
    asked = request.query.get("permissions", "").split(",")
    for permission in asked:
        if not permission.startswith("storage."):
            raise ReasonError(400, "invalid", f"'{permission}' is not a Cloud Storage permission.")
    held = [permission for permission in asked if _holds(request, bucket, permission)]
    return {"kind": "storage#testIamPermissionsResponse"} | ({"permissions": held} if held else {})


_POLICY = "/storage/v1/b/{bucket}/iam"

ROUTES = (
    Route("GET", _POLICY, _get_policy, ("optionsRequestedPolicyVersion",)),
    Route("PUT", _POLICY, _set_policy),
    Route("GET", _POLICY + "/testPermissions", _test_permissions, ("permissions",)),
)
