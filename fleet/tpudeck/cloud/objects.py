"""Stream files to and from a bucket's objects. It blocks."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO
from urllib.parse import quote

from tpudeck.cloud.session import Session
from tpudeck.cloud.storage import UPLOADS
from tpudeck.errors import CloudError
from tpudeck_agent.standalone import transfer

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
        for data in transfer.contents(self._entry):
            self.md5.update(data)
            self._count(len(data))
            yield data


class Objects:
    def __init__(self, bucket: str, session: Session) -> None:
        self._bucket, self._rest = bucket, session.rest()

    def put(self, entry: dict[str, Any], name: str, count: Count) -> None:
        """Store a file, which is given as an entry of `transfer`, under that name."""
        # Inside the request, a file that cannot be read would pass for a failure of the network.
        open(entry["path"], "rb").close()
        body, query = _Body(entry, count), {"uploadType": "media", "name": name}

        def once() -> Any:
            request = f"POST b/{self._bucket}/o"
            return self._rest.request(UPLOADS, request, query, _SILENT_SECONDS, data=body).json()

        stored = self._rest.retried(f"write gs://{self._bucket}/{name}", "storage", once)
        self._verify(stored, len(body), body.md5.digest())

    def get(self, stored: dict[str, Any], file: BinaryIO, count: Count) -> None:
        """Write an object, as it was listed, to the file."""
        request = f"GET b/{self._bucket}/o/{quote(stored['name'], safe='')}"
        query = {"alt": "media", "generation": stored["generation"]}

        def once() -> bytes:
            md5 = hashlib.md5(usedforsecurity=False)
            file.truncate(file.seek(0))
            reply = self._rest.request("storage", request, query, _SILENT_SECONDS, stream=True)
            with reply:
                for data in reply.iter_content(transfer.CHUNK):
                    md5.update(data)
                    count(file.write(data))
            return md5.digest()

        digest = self._rest.retried(f"read gs://{self._bucket}/{stored['name']}", "storage", once)
        if stored.get("contentEncoding") != "gzip":  # that arrives unpacked
            self._verify(stored, file.tell(), digest)

    def _verify(self, stored: dict[str, Any], size: int, md5: bytes) -> None:
        ours = base64.b64encode(md5).decode()
        # An object that was composed from parts has no MD5.
        if int(stored["size"]) != size or stored.get("md5Hash", ours) != ours:
            raise CloudError(
                f"gs://{self._bucket}/{stored['name']} was damaged on the way. Copy it again."
            )
