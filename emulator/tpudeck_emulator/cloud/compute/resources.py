"""What all of Compute Engine's resources share: names, links, IDs and collections."""

import base64
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Generic, NamedTuple, TypeVar

from tpudeck_emulator.cloud import limits
from tpudeck_emulator.cloud.compute.errors import invalid_field, not_found, not_ready
from tpudeck_emulator.cloud.status import Json, ReasonError
from tpudeck_emulator.settings import ProjectId

_PACIFIC = timezone(timedelta(hours=-8))
_URL = re.compile(
    r"(?:https?://[^/]+/compute/\w+/)?(?:projects/([^/]+)/)?"
    r"(global|(?:regions|zones)/[^/]+)/(\w+)/(.+)"
)


def pacific_time(seconds_ago: float = 0) -> str:
    """Unlike Google's other APIs, Compute Engine gives times with an offset."""
    moment = datetime.now(_PACIFIC) - timedelta(seconds=seconds_ago)
    return moment.isoformat(timespec="milliseconds")


def new_id() -> str:
    return str(secrets.randbelow(8 * 10**18) + 10**18)


def new_fingerprint() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(8)).decode()


def valid_name(request: Json, field: str = "name") -> str:
    name: str = request.get(field, "")
    if not limits.NAME.fullmatch(name):
        raise invalid_field(f"resource.{field}", name, f"Must match '{limits.NAME.pattern}'.")
    return name


class Reference(NamedTuple):
    project: str | None
    scope: str  # global, regions/R or zones/Z
    name: str


def parse_url(field: str, url: str, collection: str) -> Reference:
    """Read a full or partial URL. A bare name is not one."""
    if not (match := _URL.fullmatch(url)) or match[3] != collection:
        raise invalid_field(field, url, "The URL is malformed.")
    return Reference(match[1], match[2], match[4])


class Site(NamedTuple):
    """A project, and where it is served."""

    project: ProjectId
    origin: str

    def name(self, path: str) -> str:
        return f"projects/{self.project.id}/{path}"

    def link(self, path: str) -> str:
        """Links lead back here, so that a client that follows one stays on loopback."""
        return f"{self.origin}/compute/v1/{self.name(path)}"

    def placed_in(self, scope: str) -> Json:
        """The `zone` or `region` field of a resource there."""
        return {} if scope == "global" else {scope.partition("s/")[0]: self.link(scope)}


class Resource(ABC):
    kind = ""  # its collection is the plural

    def __init__(self, site: Site, scope: str, short_name: str) -> None:
        self.site, self.project, self.scope, self.short_name = site, site.project, scope, short_name
        self.path = f"{scope}/{plural(self.kind)}/{short_name}"
        self.name, self.link = site.name(self.path), site.link(self.path)
        self.uid, self.created = new_id(), pacific_time()
        self.is_ready = True

    @property
    def numbered_name(self) -> str:
        return f"projects/{self.project.number}/{self.path}"

    def require_ready(self) -> None:
        if not self.is_ready:
            raise not_ready(self.name)

    def resource(self) -> Json:
        return self._fields() | {
            "kind": f"compute#{self.kind}",
            "id": self.uid,
            "creationTimestamp": self.created,
            "name": self.short_name,
            **self.site.placed_in(self.scope),
            "selfLink": self.link,
        }

    @abstractmethod
    def _fields(self) -> Json: ...


def plural(kind: str) -> str:
    return re.sub("y$", "ie", kind) + "s"


R = TypeVar("R", bound=Resource)


class Collection(Generic[R]):
    def __init__(self, site: Site, of: type[R]) -> None:
        self._site, self._plural = site, plural(of.kind)
        self._members: dict[tuple[str, str], R] = {}

    def __iter__(self) -> Iterator[R]:
        return iter(list(self._members.values()))

    def get(self, scope: str, name_or_id: str) -> R:
        by_id = (each for each in self if (each.scope, each.uid) == (scope, name_or_id))
        if found := self._members.get((scope, name_or_id)) or next(by_id, None):
            return found
        raise not_found(self._name(scope, name_or_id))

    def at(self, field: str, url: str) -> R:
        """The one that a field of a request refers to."""
        project, scope, name = parse_url(field, url, self._plural)
        if project and project not in self._site.project:
            raise not_found(f"projects/{project}/{scope}/{self._plural}/{name}")
        return self.get(scope, name)

    def require_free(self, scope: str, name: str) -> None:
        if (scope, name) in self._members:
            message = f"The resource '{self._name(scope, name)}' already exists"
            raise ReasonError(409, "alreadyExists", message)

    def add(self, member: R) -> R:
        self.require_free(member.scope, member.short_name)
        self._members[member.scope, member.short_name] = member
        return member

    def discard(self, member: R) -> None:
        if self._members.get(key := (member.scope, member.short_name)) is member:
            del self._members[key]

    def _name(self, scope: str, name: str) -> str:
        return self._site.name(f"{scope}/{self._plural}/{name}")
