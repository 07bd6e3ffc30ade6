"""What a service's handlers are given, and how they are named."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.access import Caller
from tpudeck_emulator.cloud.cloud import Cloud
from tpudeck_emulator.cloud.project import Project
from tpudeck_emulator.cloud.status import ApiError, Code, Json

T = TypeVar("T")
PAGING = ("pageSize", "pageToken")


@dataclass(frozen=True)
class Request:
    cloud: Cloud
    project: Project  # the one in the path, or else the first
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: Any
    headers: Mapping[str, str]
    media: bytes  # what an upload carries
    caller: Caller

    def encode(self, message: str, value: Json) -> Json:
        as_numbers = "enum-encoding=int" in self.query.get("alt", "")
        encoded: Json = wire.encode(message, value, as_numbers)
        return encoded

    def page(
        self, field: str, items: Mapping[str, T], render: Callable[[T], Json], most: int = 100
    ) -> Json:
        """One page of a list reply. A token holds the last key, so deletions skip nothing."""
        asked = self.query.get("pageSize") or self.query.get("maxResults", "0")
        size = wire.decode(int, asked, "page_size")
        if size < 0:
            raise ApiError(Code.INVALID_ARGUMENT, "The page size cannot be negative.")
        last = _read_token(field, self.query.get("pageToken", ""))
        remaining = sorted(key for key in items if key > last)
        keys = remaining[: min(size or most, most)]
        reply: Json = {field: [render(items[key]) for key in keys]} if keys else {}
        if len(keys) < len(remaining):
            token = base64.urlsafe_b64encode(f"{field} {keys[-1]}".encode())
            reply["nextPageToken"] = token.decode()
        return reply


@dataclass(frozen=True)
class Raw:
    """A reply that is not JSON: an object's data, or nothing at all."""

    status: int
    data: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    method: str
    path: str  # with {name} for each variable segment
    handle: Callable[[Request], Json | Raw | Awaitable[Json]]
    parameters: tuple[str, ...] = ()
    may_lose_reply: bool = False
    permission: str | None = None
    name: str = ""  # as in the discovery document, where a test can order it to fail


def _read_token(field: str, token: str) -> str:
    try:
        its_field, _, last = base64.urlsafe_b64decode(token).decode().partition(" ")
    except ValueError:
        its_field = last = ""
    if token and its_field != field:
        raise ApiError(Code.INVALID_ARGUMENT, "The page token is invalid.")
    return last
