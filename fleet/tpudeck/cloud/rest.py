"""The blocking half of `apis`. It is slow to import."""

import threading
from contextlib import AbstractContextManager, suppress
from typing import Any

from google.api_core import exceptions
from google.auth.transport.requests import Request

from tpudeck.cloud import clients, failures
from tpudeck.cloud.credentials import find_source
from tpudeck.cloud.endpoints import endpoint
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.config.settings import gcloud_property
from tpudeck.errors import AuthError


def _explained(doing: str, service: str) -> AbstractContextManager[None]:
    return failures.explained(doing, f"{service.partition('/')[0]}.googleapis.com")


class ApiCalls:
    def __init__(self) -> None:
        with _explained("log in", "oauth2"):
            self._credentials = clients.credentials()
        self._sessions: dict[str, clients.Rest] = {}
        self._renewing = threading.Lock()

    def get(
        self, doing: str, service: str, path: str, query: dict[str, str]
    ) -> dict[str, Any] | None:
        with _explained(doing, service), suppress(exceptions.NotFound):
            return self._rest(service).get(path, **query)
        return None

    def items(
        self, doing: str, service: str, path: str, key: str, query: dict[str, str]
    ) -> list[Any]:
        with _explained(doing, service):
            pages = self._rest(service).pages(path, **query)
            return [item for page in pages for item in page.get(key, ())]

    def send(
        self, doing: str, service: str, request: str, body: object, query: dict[str, str]
    ) -> dict[str, Any]:
        method, _, path = request.partition(" ")
        with _explained(doing, service):
            reply = self._rest(service).send(method, path, query, REQUEST_SECONDS, json=body)
            return dict(reply.json()) if reply.content else {}

    def account(self) -> str | None:
        self._log_in()
        gclouds = gcloud_property("core", "account")
        if find_source() == "gcloud":
            chain = gcloud_property("auth", "impersonate_service_account")
            return chain.rpartition(",")[2] if chain else gclouds
        if email := getattr(self._credentials, "service_account_email", None):
            return str(email)
        with suppress(AuthError):  # a token need not have the scope that tells it
            found = self.get("learn who is logged in", "oauth2", "userinfo", {})
            email = found and found.get("email")
        return email or gclouds

    def _rest(self, service: str) -> clients.Rest:
        self._log_in()
        if service not in self._sessions:
            self._sessions[service] = clients.Rest(self._credentials, endpoint(service))
        return self._sessions[service]

    def _log_in(self) -> None:
        """Once, as calls made side by side would each start a gcloud."""
        with self._renewing, _explained("log in", "oauth2"):
            if not self._credentials.valid:
                self._credentials.refresh(Request())
