"""Send changes to Compute Engine within a deadline, and learn how they went."""

import asyncio
import time
import uuid
from typing import TYPE_CHECKING, Any

from tpudeck.cloud.compute.paths import Json, leaf
from tpudeck.cloud.compute.reads import Reads
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import Cancelled, CloudError, CloudUnavailable, NoCapacity, QuotaExceeded

if TYPE_CHECKING:
    from tpudeck.cloud.compute.client import Client

_WORDS = {"insert": "create", "set_metadata": "edit the metadata of", "set_labels": "label"}
_TRIES = 4
_LEAST = 2.0  # with fewer seconds left than this, nothing is sent


def deadline() -> float:
    """For all the requests of one change, after which a keeper takes it that none can land."""
    return time.time() + REQUEST_SECONDS - 1  # a monotonic clock would not count a sleep


def explain(error: Json) -> CloudError:
    """One of the errors of an operation, or of a group that waits for its hosts."""
    code = str(error.get("code", ""))
    said = str(error.get("message") or code).rstrip(".")
    if "RESOURCE_POOL_EXHAUSTED" in code or code in ("INSUFFICIENT_CAPACITY", "STOCKOUT"):
        return NoCapacity(f"{said}.")
    if code == "QUOTA_EXCEEDED":
        return QuotaExceeded(f"{said}. Ask Google for more: Compute Engine counts its own quota.")
    return (Cancelled if "CANCEL" in code else CloudError)(f"The operation failed: {said}.")


class Changes:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._client: Client | None = None

    async def load(self) -> "Client":
        def load() -> "Client":
            with LOADING:
                from tpudeck.cloud.compute.client import Client
            return Client()

        self._client = self._client or await in_thread(load)
        return self._client

    async def send(self, verb: str, path: str, by: float, **fields: Any) -> str | None:
        """The operation, or None if a delete found nothing. Its id makes it safe to repeat."""
        client, fields["request_id"] = await self.load(), str(uuid.uuid4())
        doing = f"{_WORDS.get(verb, verb)} {leaf(path)}"
        failure = CloudUnavailable(f"Could not {doing}: Compute Engine is slow. Try again shortly.")
        for tried in range(_TRIES):
            await asyncio.sleep(0.25 * (2**tried - 1))
            if by - time.time() < _LEAST:
                break
            try:
                return await in_thread(
                    lambda: client.send(doing, verb, path, fields, by - time.time())
                )
            except CloudUnavailable as error:
                failure = error
        raise failure

    async def finished(self, operation: str) -> bool:
        if (found := await self._reads.get(operation)) is None:
            raise CloudError("Compute Engine no longer knows how the operation went.")
        if errors := found.get("error", {}).get("errors"):
            known = (e for e in map(explain, errors) if type(e) is not CloudError)
            raise next(known, explain(errors[0]))
        return bool(found["status"] == "DONE")

    async def carry_out(self, verb: str, path: str, by: float, **fields: Any) -> None:
        """Send a change that takes only seconds, and see it through."""
        operation, pause = await self.send(verb, path, by, **fields), 0.05
        try:
            async with asyncio.timeout(by - time.time()):
                while operation and not await self.finished(operation):
                    await asyncio.sleep(pause := min(pause * 1.5, 1))
        except TimeoutError:
            raise CloudUnavailable(
                f"Compute Engine is slow to change {leaf(path)}. Try again shortly."
            ) from None
