"""A container's log, as its kubelet serves it."""

import functools
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime

from tpudeck.cloud.gke import objects
from tpudeck.cloud.gke.client import STREAM_SECONDS, Client
from tpudeck.cloud.session import suppress_status
from tpudeck.model.workloads import NANO, Life, Line, Pod

_STAMPED = re.compile(
    rb"(\d{4}-[-\d]{5}T[:\d]{8})(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d) ?(.*)", re.DOTALL
)
_SILENCE = 10.0  # the server itself waits far longer for a node that has gone
_NOT_THERE = (400, 404)


async def read(
    client: Client,
    namespace: str,
    pod: Pod,
    life: Life,
    since: int = 0,
    last: int | None = None,
    follow: bool = False,
) -> AsyncGenerator[list[Line]]:
    """Yield a log's lines from the second `since` on, or nothing if the log has gone."""
    query = {"container": life.container, "timestamps": "true"}
    query |= {"previous": "true"} if life.replaced else {"follow": "true"} if follow else {}
    query |= {"tailLines": str(last)} if last else {}
    query |= _from(since) if since else {}
    # A container may have been restarted since it was seen, and then the answer is another life's.
    until = (life.ended + 2) * NANO if life.replaced and life.ended else float("inf")
    path = objects.path("v1", "pods", namespace, pod.name) + "/log"
    silence, rest = STREAM_SECONDS if follow else _SILENCE, bytearray()
    with suppress_status(*_NOT_THERE):
        async with aclosing(client.lines(path, query, silence, rest)) as raw:
            async for batch in raw:
                found = filter(None, map(_STAMPED.match, batch))  # the kubelet's remarks have none
                if lines := [line for line in map(_line, found) if line[0] < until]:
                    yield lines
    # While it runs, such a line may yet grow. A stream that follows it ends when it does.
    if (follow or life.code is not None) and (unended := _STAMPED.match(bytes(rest))):
        line = _line(unended)
        again = {key: query[key] for key in query.keys() - {"follow", "tailLines"}}
        if line[0] < until and await _ends_with(client, path, again | _from(line[0] // NANO), rest):
            yield [line]


async def _ends_with(client: Client, path: str, query: dict[str, str], rest: bytearray) -> bool:
    """Ask again, since an answer that was cut short looks like a last line with no newline."""
    again = bytearray()
    with suppress_status(*_NOT_THERE):
        async for _ in client.lines(path, query, _SILENCE, again):
            pass
        return again == rest
    return True  # the pod has gone, so no more of it will ever be read


def _from(second: int) -> dict[str, str]:
    return {"sinceTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))}


def _line(found: re.Match[bytes]) -> Line:
    whole, fraction, zone, text = found.groups()
    at = _second(whole + zone) * NANO + int((fraction or b"").ljust(9, b"0"))
    return at, text.decode(errors="replace")


@functools.lru_cache(1024)
def _second(stamp: bytes) -> int:
    return int(datetime.fromisoformat(stamp.decode()).timestamp())
