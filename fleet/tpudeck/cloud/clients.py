"""Build Google's clients, with our login, gcloud's endpoint overrides and a policy for retries.

Importing this takes half a second, so it is imported in a thread, at the first call to the cloud.
"""

import functools
import json
import re
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import google.auth
import requests
from google.api_core import exceptions, retry
from google.auth import compute_engine
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError
from google.auth.transport.requests import AuthorizedSession

from tpudeck import clock
from tpudeck.cloud.credentials import find_source, quota_project
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.config.settings import gcloud_property

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_OFFLINE = re.compile("ConnectionPool|ConnectionError|Connection aborted|TransportError")
TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    requests.RequestException,
    TransportError,
)

READ: dict[str, Any] = {
    "timeout": 20.0,
    "retry": retry.Retry(retry.if_exception_type(*TRANSIENT), initial=0.5, maximum=4, timeout=8),
}
# A change that timed out may have happened, so its caller looks before it tries again.
CHANGE: dict[str, Any] = {"timeout": REQUEST_SECONDS, "retry": None}


def options(service: str) -> dict[str, Any]:
    """The keyword arguments for a client of this service."""
    override = gcloud_property("api_endpoint_overrides", service)
    return {
        "transport": "rest",
        "credentials": credentials(),
        "client_options": {"api_endpoint": override.rstrip("/")} if override else None,
    }


class Rest:
    """Plain REST: where there is no client, or the client fails when Google adds a field."""

    def __init__(self, credentials: Credentials, endpoint: str) -> None:
        self._session, self._endpoint = AuthorizedSession(credentials), endpoint

    def send(
        self, method: str, path: str, query: dict[str, str], seconds: float, **body: Any
    ) -> Any:
        url, sent = f"{self._endpoint}/{path}", clock.read()
        response = self._session.request(method, url, params=query, timeout=seconds, **body)
        clock.set_by(response.headers.get("Date", ""), sent)
        if response.status_code >= 400:
            raise exceptions.from_http_response(response)
        return response

    def read(self, path: str, **query: str) -> Any:
        return READ["retry"](self.send)("GET", path, query, READ["timeout"])

    def get(self, path: str, **query: str) -> dict[str, Any]:
        return dict(self.read(path, **query).json())

    def pages(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self.get(path, **query))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]


def credentials() -> Credentials:
    match find_source():
        case "token-file":
            return _TokenFile()  # type: ignore[no-untyped-call]
        case "gcloud":
            return _gcloud(gcloud_property("core", "account"))
        case "metadata":
            own: Credentials = compute_engine.Credentials().with_quota_project_from_environment()
            return own
        case "application-default":
            default: Credentials = google.auth.default(scopes=_SCOPES)[0]
            return default


@functools.cache
def _gcloud(account: str | None) -> Credentials:
    """Shared by all clients, since each token costs a second of gcloud."""
    return _Gcloud()  # type: ignore[no-untyped-call]


class _BareToken(Credentials):
    @property
    def quota_project_id(self) -> str | None:
        return quota_project()


class _TokenFile(_BareToken):
    """Read again whenever the cloud rejects the token, so another program may renew the file."""

    def refresh(self, request: object) -> None:
        path = gcloud_property("auth", "access_token_file") or ""
        try:
            self.token = Path(path).read_text().strip()
        except (OSError, UnicodeError) as error:
            raise RefreshError(f"cannot read the access token file: {error}") from None


class _Gcloud(_BareToken):
    def refresh(self, request: object) -> None:
        command = ["gcloud", "config", "config-helper", "--format=json", "--min-expiry=10m", "-q"]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
            )
            if done.returncode:
                kind = TransportError if _OFFLINE.search(done.stderr) else RefreshError
                raise kind(" ".join(done.stderr.split())[:300])
            self.token = json.loads(done.stdout)["credential"]["access_token"]
        except (OSError, subprocess.TimeoutExpired, ValueError, KeyError) as error:
            raise RefreshError(f"gcloud gave no access token: {error}") from None
        self.expiry = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=10)
