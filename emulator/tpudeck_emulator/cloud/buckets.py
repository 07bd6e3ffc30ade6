"""Cloud Storage: buckets, and the one live generation of each object in them."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud import bucket_locations, bucket_roles
from tpudeck_emulator.cloud.operations import timestamp
from tpudeck_emulator.cloud.status import Json, ReasonError, condition_not_met
from tpudeck_emulator.settings import BUCKET, FIRST_PROJECT, ProjectId

_BUCKET_NAME = re.compile(r"(?!goog)[a-z0-9][a-z0-9_.-]{1,61}[a-z0-9]")
_LONGEST_OBJECT_NAME = 1024
_BURST, _WRITES_A_SECOND = 5, 1


class NotModified(Exception):
    """A `NotMatch` precondition matched, which is answered 304 with no body."""


class StoredObject:
    def __init__(self, data: bytes, fields: Json, generation: int) -> None:
        self.data, self.generation = data, generation
        md5 = _base64(hashlib.md5(data, usedforsecurity=False).digest())
        if fields.get("md5Hash", md5) != md5:
            message = f'Provided MD5 hash "{fields["md5Hash"]}" doesn\'t match "{md5}".'
            raise ReasonError(400, "invalid", message)
        now = _now()
        self.fields: Json = {
            "kind": "storage#object",
            **fields,
            "id": f"{fields['bucket']}/{fields['name']}/{generation}",
            "generation": str(generation),
            "metageneration": "1",
            "size": str(len(data)),
            "md5Hash": md5,
            "etag": _base64(generation.to_bytes(8)),
            "timeCreated": now,
            "updated": now,
        }


@dataclass
class Upload:
    """A resumable one."""

    fields: Json
    conditions: Mapping[str, int]
    data: bytearray = field(default_factory=bytearray)
    stored: StoredObject | None = None


class Bucket:
    def __init__(self, project: ProjectId, request: Json) -> None:
        self.project = project
        self.name: str = request.get("name", "")
        if not _BUCKET_NAME.fullmatch(self.name):
            raise ReasonError(400, "invalid", f"Invalid bucket name: '{self.name}'")
        now = _now()
        self.fields: Json = {
            "kind": "storage#bucket",
            "storageClass": "STANDARD",
            "softDeletePolicy": {"retentionDurationSeconds": str(7 * 86400)},
            **request,
            "id": self.name,
            "projectNumber": project.number,
            **bucket_locations.place(request),
            "metageneration": "1",
            "timeCreated": now,
            "updated": now,
        }
        self.policy = bucket_roles.first_policy(project)
        self.is_open_to_hosts = False
        self.objects: dict[str, StoredObject] = {}
        self.uploads: dict[str, Upload] = {}
        self._generation = 0
        self._rested_at: dict[str, float] = {}  # when each name has its whole burst again

    def read(self, name: str, conditions: Mapping[str, int]) -> StoredObject:
        found = self.objects.get(name)
        if not found or conditions.get("generation", found.generation) != found.generation:
            raise ReasonError(404, "notFound", f"No such object: {self.name}/{name}")
        _check(conditions, found)
        return found

    def write(self, fields: Json, data: bytes, conditions: Mapping[str, int]) -> StoredObject:
        if not (name := fields.get("name")):
            raise ReasonError(400, "required", "Required parameter: name")
        is_too_long = len(name.encode(errors="replace")) > _LONGEST_OBJECT_NAME
        if is_too_long or name in (".", "..") or re.search(r"[\r\n\ud800-\udfff]", name):
            raise ReasonError(400, "invalid", "The specified object name is not valid.")
        _check(conditions, self.objects.get(name))
        # Microseconds, as Google's are, so that a client cannot get by with counting.
        self._generation = max(self._generation + 1, time.time_ns() // 1000)
        inherited = {"bucket": self.name, "storageClass": self.fields["storageClass"]}
        stored = StoredObject(data, fields | inherited, self._generation)
        self._count_write(name)
        self.objects[name] = stored
        return stored

    def delete(self, name: str, conditions: Mapping[str, int]) -> None:
        self.read(name, conditions)
        self._count_write(name)
        del self.objects[name]

    def _count_write(self, name: str) -> None:
        now = time.monotonic()
        rested_at = max(self._rested_at.get(name, now), now) + 1 / _WRITES_A_SECOND
        burst = 1 if flipped("strict-write-rate") else _BURST
        if rested_at > now + burst / _WRITES_A_SECOND:
            message = (
                f"The object {self.name}/{name} exceeded the rate limit for object mutation "
                "operations (create, update, and delete). Please reduce your request rate."
            )
            raise ReasonError(429, "rateLimitExceeded", message, domain="usageLimits")
        self._rested_at[name] = rested_at


class Buckets:
    def __init__(self) -> None:
        self.all: dict[str, Bucket] = {}
        self.insert(
            FIRST_PROJECT, {"name": BUCKET, "location": "US-CENTRAL2"}
        ).is_open_to_hosts = True

    def get(self, name: str) -> Bucket:
        if name not in self.all:
            raise ReasonError(404, "notFound", "The specified bucket does not exist.")
        return self.all[name]

    def insert(self, project: ProjectId, request: Json) -> Bucket:
        bucket = Bucket(project, request)
        if bucket.name in self.all:
            message = (
                "Your previous request to create the named bucket succeeded and you already own it."
            )
            raise ReasonError(409, "conflict", message)
        self.all[bucket.name] = bucket
        return bucket


def _check(conditions: Mapping[str, int], live: StoredObject | None) -> None:
    """An absent object has generation 0, and fails every `NotMatch`."""
    actual = {"Generation": live.generation if live else 0, "Metageneration": 1 if live else 0}
    for what, value in actual.items():
        unwanted = conditions.get(f"if{what}NotMatch")
        if conditions.get(f"if{what}Match", value) != value or (unwanted is not None and not live):
            raise condition_not_met(
                "At least one of the pre-conditions you specified did not hold."
            )
    if any(conditions.get(f"if{what}NotMatch") == value for what, value in actual.items()):
        raise NotModified


def _now() -> str:
    return timestamp()[:-4] + "Z"  # Cloud Storage gives milliseconds


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
