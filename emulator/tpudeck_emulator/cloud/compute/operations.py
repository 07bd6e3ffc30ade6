"""Compute Engine's operations: in a zone, in a region or global."""

import asyncio
import time
import uuid
from collections.abc import Coroutine
from typing import Any

from tpudeck_emulator.cloud.compute.errors import OperationError
from tpudeck_emulator.cloud.compute.resources import Resource, Site, pacific_time
from tpudeck_emulator.cloud.status import Json
from tpudeck_emulator.tasks import background

Work = Coroutine[Any, Any, None]


class Operation(Resource):
    """Runs `work`. It ends DONE either way, and a failure shows only in `error`."""

    kind = "operation"

    def __init__(self, site: Site, scope: str, verb: str, target: Json, work: Work) -> None:
        is_googles = verb.startswith("compute.instances.")  # as no call's is
        stem = "systemevent" if is_googles else "operation"
        super().__init__(
            site, scope, f"{stem}-{time.time_ns() // 1_000_000}-{uuid.uuid4().hex[:24]}"
        )
        self.fields: Json = {
            "operationType": verb,
            **target,
            "status": "RUNNING",
            "progress": 0,
            "user": "system",
            "insertTime": self.created,
            "startTime": self.created,
        }
        self.ended: float | None = None  # on the monotonic clock
        self._task = background(work)
        self._task.add_done_callback(self._finish)

    async def wait(self, seconds: float | None = None) -> None:
        await asyncio.wait([self._task], timeout=seconds)

    def cancel(self) -> None:
        self._task.cancel()

    def resource(self) -> Json:
        fields = super().resource()
        del fields["creationTimestamp"]  # deprecated, and never sent
        return fields

    def _fields(self) -> Json:
        return self.fields

    def _finish(self, task: asyncio.Task[None]) -> None:
        self.ended = time.monotonic()
        self.fields |= {"status": "DONE", "progress": 100, "endTime": pacific_time()}
        try:
            task.result()
        except asyncio.CancelledError:
            self._fail(OperationError(400, "OPERATION_CANCELED_BY_USER", "It was cancelled."))
        except OSError as error:
            self._fail(OperationError(503, "INTERNAL_ERROR", f"The emulator failed: {error}"))
        except OperationError as error:
            self._fail(error)

    def _fail(self, error: OperationError) -> None:
        self.fields |= {
            "error": {"errors": [error.entry]},
            "httpErrorStatusCode": error.http.value,
            "httpErrorMessage": error.http.phrase.upper(),
        }
