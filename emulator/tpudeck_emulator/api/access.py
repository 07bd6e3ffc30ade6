"""Who is calling, and whether their token lets them."""

import hmac
import re
from dataclasses import dataclass

from tpudeck_emulator.cloud.cloud import Cloud
from tpudeck_emulator.cloud.project import Project
from tpudeck_emulator.cloud.status import ApiError, Code, error_info
from tpudeck_emulator.settings import USER_EMAIL

_SCOPE_PREFIX = "https://www.googleapis.com/auth/"
_EVERYTHING = "cloud-platform"
EMAIL_SCOPE = _SCOPE_PREFIX + "userinfo.email"
_ACCOUNT = "instance/service-accounts/default/"
_TPU_READS = {
    f"tpu.{kind}.{verb}"
    for kind in ("nodes", "operations", "locations", "acceleratortypes", "runtimeversions")
    for verb in ("get", "list")
}
# Queued resources have no permissions of their own, and need those of nodes.
_TPU_WRITES = {f"tpu.nodes.{verb}" for verb in ("create", "delete", "update", "start", "stop")}
_COMPUTE_WRITE = re.compile(r"compute\.\w+\.(create|delete|update|start|stop|reset|set\w+)")


@dataclass(frozen=True)
class Caller:
    name: str  # "user", or a host's
    email: str
    scopes: list[str]
    has_expired: bool
    is_read_only: bool = False
    denied: frozenset[str] = frozenset()

    @property
    def is_user(self) -> bool:
        return self.email == USER_EMAIL

    @property
    def member(self) -> str:
        """Its name in an IAM policy."""
        return f"{'user' if self.is_user else 'serviceAccount'}:{self.email}"

    def may(self, permission: str) -> bool:
        if permission in self.denied:
            return False
        if permission in _TPU_WRITES or _COMPUTE_WRITE.fullmatch(permission):
            return not self.is_read_only
        return permission in _TPU_READS or not permission.startswith("tpu.")


def identify(cloud: Cloud, users_token: str, header: str) -> Caller | None:
    if hmac.compare_digest(header.encode(errors="replace"), f"Bearer {users_token}".encode()):
        has_expired = cloud.faults.in_force("expired-token", None)
        return Caller("user", USER_EMAIL, [_SCOPE_PREFIX + _EVERYTHING, EMAIL_SCOPE], has_expired)
    scheme, _, token = header.partition(" ")
    if scheme == "Bearer" and (host := cloud.machine.tokens.get(token)):
        keys = host.metadata()
        email, scopes = (keys.get(_ACCOUNT + key, "") for key in ("email", "scopes"))
        is_read_only = cloud.faults.in_force("read-only-hosts", None)
        return Caller(host.name, email, scopes.split(), host.is_gone, is_read_only)
    return None


def authenticate(caller: Caller | None, header: str) -> Caller:
    if caller and not caller.has_expired:
        return caller
    if header:
        problem = "had invalid authentication credentials"
        reason = "ACCESS_TOKEN_EXPIRED" if caller else "ACCESS_TOKEN_TYPE_UNSUPPORTED"
    else:
        problem, reason = "is missing required authentication credential", "CREDENTIALS_MISSING"
    message = f"Request {problem}. Expected OAuth 2 access token."
    raise ApiError(Code.UNAUTHENTICATED, message, error_info(reason))


def require_permission(caller: Caller, permission: str | None, resource: str) -> None:
    if permission and not caller.may(permission):
        message = f"Permission '{permission}' denied on '{resource}'"
        detail = error_info("IAM_PERMISSION_DENIED", permission=permission, resource=resource)
        raise ApiError(Code.PERMISSION_DENIED, message, detail)


def quota_project(cloud: Cloud, caller: Caller, name: str | None) -> Project | None:
    """The project that a call asks to be counted against, if the caller may use it so."""
    if not name:
        return None
    project = cloud.find(name)
    if project and not (caller.is_user and "serviceusage.services.use" in project.setup.denied):
        return project
    message = (
        f"Caller does not have required permission to use project {name}. Grant the caller the"
        " roles/serviceusage.serviceUsageConsumer role"
    )
    detail = error_info("USER_PROJECT_DENIED", consumer=f"projects/{name}")
    raise ApiError(Code.PERMISSION_DENIED, message, detail)


def require_scope(caller: Caller, enough: tuple[str, ...]) -> None:
    if not any(_SCOPE_PREFIX + scope in caller.scopes for scope in (_EVERYTHING, *enough)):
        message = "Request had insufficient authentication scopes."
        detail = error_info("ACCESS_TOKEN_SCOPE_INSUFFICIENT")
        raise ApiError(Code.PERMISSION_DENIED, message, detail)
