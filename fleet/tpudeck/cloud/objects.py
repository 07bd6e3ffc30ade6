"""Stream files to and from a bucket's objects. It blocks, and is slow to import."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tpudeck.cloud import clients, failures
from tpudeck.cloud.endpoints import storage_endpoint
from tpudeck.errors import CloudError
from tpudeck_agent import ferry

_SERVICE = "storage.googleapis.com"
_SILENT_SECONDS = 120.0

Count = Callable[[int], None]  # receives the size of each piece that is copied


class _Body:
    """A file's bytes. A request that is repeated, as after a token's renewal, reads them anew."""

    def __init__(self, entry: dict[str, Any], count: Count) -> None:
        self._entry, self._count = entry, count
        self.md5 = hashlib.md5(usedforsecurity=False)

    def __len__(self) -> int:
        return int(self._entry["size"])

    def __iter__(self) -> Iterator[bytes]:
        self.md5 = hashlib.md5(usedforsecurity=False)
        for data in ferry.contents(self._entry):
            self.md5.update(data)
            self._count(len(data))
            yield data


class Objects:
    def __init__(self, bucket: str) -> None:
        self._bucket, self._path = bucket, f"storage/v1/b/{bucket}/o"
        with failures.explained("log in", _SERVICE):
            self._rest = clients.Rest(clients.credentials(), storage_endpoint())

    def put(self, entry: dict[str, Any], name: str, count: Count) -> None:
        """Store a file, which is given as an entry of `ferry`, under that name."""
        open(
            entry["path"], "rb"
        ).close()  # within a request, a failure would pass for the network's
        body, query = _Body(entry, count), {"uploadType": "media", "name": name}
        with failures.explained(f"write gs://{self._bucket}/{name}", _SERVICE):
            stored = clients.READ["retry"](self._rest.send)(
                "POST", f"upload/{self._path}", query, _SILENT_SECONDS, data=body
            ).json()
        self._verify(stored, len(body), body.md5.digest())

    def get(self, stored: dict[str, Any], path: Path, count: Count) -> None:
        """Write an object, as it was listed, to the path."""
        url = f"{self._path}/{quote(stored['name'], safe='')}"
        query = {"alt": "media", "generation": stored["generation"]}

        def once() -> bytes:
            md5 = hashlib.md5(usedforsecurity=False)
            reply = self._rest.send("GET", url, query, _SILENT_SECONDS, stream=True)
            with reply, path.open("wb") as file:
                for data in reply.iter_content(ferry.CHUNK):
                    md5.update(data)
                    count(file.write(data))
            return md5.digest()

        with failures.explained(f"read gs://{self._bucket}/{stored['name']}", _SERVICE):
            digest = clients.READ["retry"](once)()
        if stored.get("contentEncoding") != "gzip":  # that arrives unpacked
            self._verify(stored, path.stat().st_size, digest)

    def _verify(self, stored: dict[str, Any], size: int, md5: bytes) -> None:
        ours = base64.b64encode(md5).decode()
        # An object that was composed from parts has no MD5.
        if int(stored["size"]) != size or stored.get("md5Hash", ours) != ours:
            raise CloudError(
                f"gs://{self._bucket}/{stored['name']} was damaged on the way. Copy it again."
            )
