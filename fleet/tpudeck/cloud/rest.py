"""The blocking half of a Session. Importing it takes half a second.

Reads are plain REST, since Google's clients are slow to load and to parse, and fail when Google
adds a field. Changes to slices go through the clients, which take `client_options` from here.
"""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from google.api_core import exceptions, retry
from google.auth.transport.requests import AuthorizedSession, Request

from tpudeck import clock
from tpudeck.cloud import endpoints, login
from tpudeck.cloud.failures import TRANSIENT, explained
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.config.login_source import find_source
from tpudeck.config.settings import gcloud_property
from tpudeck.errors import AuthError

T = TypeVar("T")
Json = dict[str, Any]
Query = dict[str, str]

READ_SECONDS = 20.0


def _may_pass(error: Exception) -> bool:
    return isinstance(error, TRANSIENT) and not isinstance(error, exceptions.MethodNotImplemented)


READ_RETRY = retry.Retry(_may_pass, initial=0.5, maximum=4, timeout=8)


def retried(work: Callable[[], T]) -> T:
    """Repeat work that fails in passing, for a few seconds. It must be safe to do twice."""
    result: T = READ_RETRY(work)()
    return result


class Rest:
    def __init__(self) -> None:
        with explained("log in", "oauth2"):
            self._credentials = login.credentials()
        self._http = AuthorizedSession(self._credentials)
        self._endpoint = functools.cache(endpoints.endpoint)  # it reads gcloud's files
        self._renewing = threading.Lock()

    def client_options(self, service: str) -> dict[str, Any]:
        """Return the keyword arguments for Google's client of this service."""
        return {
            "transport": "rest",
            "credentials": self._credentials,
            "client_options": {"api_endpoint": endpoints.root(service)},
        }

    def request(
        self, service: str, request: str, query: Query, seconds: float = READ_SECONDS, **body: Any
    ) -> Any:
        """Send "METHOD PATH" once, and return the response. It raises Google's own exceptions."""
        self._log_in()
        method, _, path = request.partition(" ")
        url, sent = f"{self._endpoint(service)}/{path}", clock.read()
        response = self._http.request(method, url, params=query, timeout=seconds, **body)
        clock.set_by(response.headers.get("Date", ""), sent)
        if response.status_code >= 400:
            raise exceptions.from_http_response(response)
        return response

    def read(self, service: str, request: str, query: Query, **body: Any) -> Any:
        """Like `request`, with retries, for one that changes nothing."""
        return retried(lambda: self.request(service, request, query, **body))

    def get(self, doing: str, service: str, path: str, query: Query) -> Json | None:
        with explained(doing, service), suppress(exceptions.NotFound):
            return dict(self.read(service, f"GET {path}", query).json())
        return None

    def pages(self, doing: str, service: str, path: str, query: Query) -> list[Json]:
        pages = []
        with explained(doing, service):
            while True:
                pages.append(self.read(service, f"GET {path}", query).json())
                if not (token := pages[-1].get("nextPageToken")):
                    return pages
                query = query | {"pageToken": token}

    def ask(self, doing: str, service: str, path: str, body: Json) -> Json:
        """Send a POST that changes nothing, and so can be retried."""
        with explained(doing, service):
            return dict(self.read(service, f"POST {path}", {}, json=body).json())

    def send(self, doing: str, service: str, request: str, body: object, query: Query) -> Json:
        with explained(doing, service):
            reply = self.request(service, request, query, REQUEST_SECONDS, json=body)
            return dict(reply.json()) if reply.content else {}

    def account(self) -> str | None:
        with explained("log in", "oauth2"):
            self._log_in()
        configured = gcloud_property("core", "account")
        if find_source() == "gcloud":
            chain = gcloud_property("auth", "impersonate_service_account")
            return chain.rpartition(",")[2] if chain else configured
        if email := getattr(self._credentials, "service_account_email", None):
            return str(email)
        with suppress(AuthError):  # a token need not have the scope that tells it
            found = self.get("learn who is logged in", "oauth2", "userinfo", {})
            email = found and found.get("email")
        return email or configured

    def _log_in(self) -> None:
        """Renew the token under a lock, as calls made side by side would each start a gcloud."""
        with self._renewing:
            if not self._credentials.valid:
                self._credentials.refresh(functools.partial(Request(), timeout=READ_SECONDS))
