"""How Compute Engine refuses a call, and how its operations fail."""

from http import HTTPStatus

from tpudeck_emulator.cloud.status import Json, ReasonError


class OperationError(Exception):
    """A failure after the call was accepted. Its code is a word, such as QUOTA_EXCEEDED."""

    def __init__(self, http: int, code: str, message: str) -> None:
        super().__init__(message)
        self.http = HTTPStatus(http)
        self.entry: Json = {"code": code, "message": message}


def invalid_field(field: str, value: object, reason: str) -> ReasonError:
    return ReasonError(400, "invalid", f"Invalid value for field '{field}': '{value}'. {reason}")


def bad_request(message: str) -> ReasonError:
    return ReasonError(400, "badRequest", message)


def not_found(name: str) -> ReasonError:
    return ReasonError(404, "notFound", f"The resource '{name}' was not found")


def not_ready(name: str) -> ReasonError:
    return ReasonError(400, "resourceNotReady", f"The resource '{name}' is not ready")


def in_use(kind: str, name: str, user: str) -> ReasonError:
    message = f"The {kind} resource '{name}' is already being used by '{user}'"
    return ReasonError(400, "resourceInUseByAnotherResource", message)


def rate_limited(project_number: str) -> ReasonError:
    """Unlike the TPU API's, this is a 403."""
    message = (
        "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute' of service "
        f"'compute.googleapis.com' for consumer 'project_number:{project_number}'."
    )
    return ReasonError(403, "rateLimitExceeded", message, domain="usageLimits")
