"""A folder of a Cloud Storage bucket, as Blobs. It blocks, and is slow to import."""

import time
from contextlib import suppress
from urllib.parse import quote

from google.api_core import exceptions

from tpudeck.cloud.failures import explained
from tpudeck.cloud.rest import READ_SECONDS, Rest, retried
from tpudeck.cloud.session import suppress_status
from tpudeck.errors import InvalidInput
from tpudeck.model.buckets import BucketPath

UPLOADS = "storage/upload/storage/v1"  # the service, with the path at which it takes objects
_UPLOAD_SECONDS = 600.0


class BucketBlobs:
    def __init__(self, path: BucketPath, rest: Rest | None = None) -> None:
        self._path, self._rest = path, rest or Rest()
        self._objects = f"b/{path.bucket}/o"

    def listing(self, prefix: str, start: str = "") -> dict[str, int]:
        bucket, root = self._path.bucket, self._path.prefix
        query = {"prefix": root + prefix} | ({"startOffset": root + start} if start else {})
        with suppress_status(404):
            doing = f"list {self.describe(prefix)}"
            pages = self._rest.pages(doing, "storage", self._objects, query)
            items = (item for page in pages for item in page.get("items", ()))
            return {item["name"].removeprefix(root): int(item["generation"]) for item in items}
        raise InvalidInput(
            f"There is no bucket gs://{bucket}. Create it in the slices' region:"
            f" gcloud storage buckets create gs://{bucket} --location=REGION"
        )

    def read(self, name: str) -> tuple[bytes, int] | None:
        request = f"GET {self._objects}/{quote(self._path.prefix + name, safe='')}"
        with explained(f"read {self.describe(name)}", "storage"), suppress(exceptions.NotFound):
            reply = self._rest.read("storage", request, {"alt": "media"})
            return reply.content, int(reply.headers["x-goog-generation"])
        return None

    def write(self, name: str, data: bytes, if_generation: int | None = None) -> int | None:
        query = {"uploadType": "media", "name": self._path.prefix + name}
        if if_generation is not None:
            query["ifGenerationMatch"] = str(if_generation)
        seconds = _UPLOAD_SECONDS if len(data) > 1 << 20 else READ_SECONDS

        def once() -> int | None:
            try:
                request = f"POST {self._objects}"
                reply = self._rest.request(UPLOADS, request, query, seconds, data=data)
            except exceptions.TooManyRequests:
                time.sleep(1)  # an object takes about one write a second
                raise
            except exceptions.PreconditionFailed:
                # What beat us may be our own earlier try, whose answer was lost.
                stored = self.read(name)
                return stored[1] if stored and stored[0] == data else None
            return int(reply.json()["generation"])

        with explained(f"write {self.describe(name)}", "storage"):
            return retried(once)

    def describe(self, name: str) -> str:
        return f"{self._path.url}/{name}"
