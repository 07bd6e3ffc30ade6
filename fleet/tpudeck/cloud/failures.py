"""Turn what Google's clients raise, and what failed operations carry, into tpudeck's errors."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

import requests
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.protobuf.json_format import ParseError

from tpudeck.config.login_source import HOW_TO_LOG_IN
from tpudeck.errors import (
    AuthError,
    Cancelled,
    CloudError,
    CloudUnavailable,
    NoCapacity,
    QuotaExceeded,
    RateLimited,
    TooSoon,
    ZoneRefused,
)

TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    requests.RequestException,
    TransportError,
)

# Quota, rate limits and stock-outs share one status code, so only the words tell them apart.
_RATE = re.compile(r"per ?(minute|second)|rate ?limit", re.I)
_QUOTA = re.compile(r"quota .*(exhausted|exceeded)|reached \w+ limit", re.I)
_STOCK_OUT = re.compile(
    r"no more capacity|insufficient (reserved )?capacity|in state PREEMPTED"
    r"|does not have enough resources available",
    re.I,
)
_NOT_HERE = re.compile(
    r"permission to submit requests|queueing is not supported"
    r"|location \S+ is not found or access is unauthorized",
    re.I,
)
_BUSY = re.compile(
    r"DeleteQueuedResource is not supported when state is "
    r"(CREATING|PROVISIONING|SUSPENDING|DELETING)"
)
_DISABLED = re.compile(r"SERVICE_DISABLED|has not been used in project|it is disabled")
_REQUEST_LINE = re.compile(r"^[A-Z]+ https?://\S+: ")
_CANCELLED, _EXHAUSTED, _ABORTED, _INTERNAL = 1, 8, 10, 13


@contextmanager
def explained(doing: str, service: str) -> Iterator[None]:
    """Raise a failure of Google's as a CloudError. `doing` completes "Could not ..."."""
    service = f"{service.partition('/')[0]}.googleapis.com"
    try:
        yield
    except exceptions.RetryError as error:
        raise _explain(error.cause, doing, service) from error
    except (ParseError, json.JSONDecodeError) as error:  # the request itself may have worked
        raise CloudUnavailable(
            f"Could not read the answer on trying to {doing}: {error}"
        ) from error
    except (exceptions.GoogleAPIError, GoogleAuthError, *TRANSIENT) as error:
        raise _explain(error, doing, service) from error


def operation_error(code: int, message: str, creating: bool) -> CloudError:
    if known := _by_words(message):
        return known
    if creating and code == _INTERNAL:
        return NoCapacity(
            f"Google reported an internal error, which often means no room: {message}"
        )
    if creating and code == _EXHAUSTED and not _RATE.search(message):
        return NoCapacity(message)
    kind = Cancelled if code in (_CANCELLED, _ABORTED) else CloudError
    return kind(f"The operation failed: {message}")


def _by_words(message: str) -> CloudError | None:
    if _STOCK_OUT.search(message):
        return NoCapacity(message)
    if _NOT_HERE.search(message):
        return ZoneRefused(
            f"{message.rstrip('.')}. No role changes that: give another --zone,"
            " or ask Google to open this one to your project."
        )
    if busy := _BUSY.search(message):
        return TooSoon(f"Google cannot delete a request while it is {busy[1]}. Try again later.")
    if _QUOTA.search(message) and not _RATE.search(message):
        return QuotaExceeded(
            f"{message.rstrip('.')}. Preempted slices hold quota until they are deleted:"
            " look for them in `tpudeck list`, or ask Google for more."
        )
    return None


def _explain(error: BaseException, doing: str, service: str) -> CloudError:
    answered = isinstance(error, exceptions.GoogleAPICallError)
    said = _REQUEST_LINE.sub("", str(getattr(error, "message", error))).strip().rstrip(".")
    if answered and (known := _by_words(said)):
        return known
    if answered and doing.startswith("delete") and said.endswith("is not ready"):  # a starting VM
        return TooSoon(f"Could not {doing}: {said}. Try again when it is.")
    if isinstance(error, exceptions.Forbidden) and _RATE.search(said):  # Compute Engine's way
        return RateLimited(f"Could not {doing}: {said}. Try again shortly.")
    if isinstance(error, TRANSIENT):
        said = said if answered else f"{service} did not answer ({type(error).__name__})"
        kind = RateLimited if isinstance(error, exceptions.TooManyRequests) else CloudUnavailable
        return kind(f"Could not {doing}: {said}. Try again shortly.")
    if isinstance(error, GoogleAuthError | exceptions.Unauthorized):
        return AuthError(f"Could not {doing}: {said}. {HOW_TO_LOG_IN}.")
    if "quota project" in said:  # it comes as SERVICE_DISABLED, of a project that is not the user's
        return AuthError(
            f"Could not {doing}: your default credentials name no project to count calls against."
            " Run `gcloud auth application-default set-quota-project PROJECT`."
        )
    if "insufficient authentication scopes" in said:
        return AuthError(
            f"Could not {doing}: this login lacks the cloud-platform scope. {HOW_TO_LOG_IN}."
        )
    if _DISABLED.search(str(error)):
        named = re.search(r"used in project ([\w:.-]+)", said)  # it may be the quota project
        command = f"gcloud services enable {service}" + (f" --project {named[1]}" if named else "")
        return AuthError(f"Could not {doing}: the API is off. Run `{command}`.")
    if payer := re.search(r"required permission to use project ([\w:.-]*\w)", said):
        return AuthError(
            f"Could not {doing}: you may not count calls against your quota project, {payer[1]}."
            " Ask for roles/serviceusage.serviceUsageConsumer there, or name another."
        )
    if isinstance(error, exceptions.Forbidden):
        return AuthError(f"Could not {doing}: {said}. Check the project and your account's roles.")
    return CloudError(f"Could not {doing}: {said}.")
