"""Watch the metadata server for the preemption notice."""

import asyncio
import os
from collections.abc import Callable

_KEY = "instance/preempted"
_LONG_POLL = 60


async def watch_preemption(on_change: Callable[[bool], None]) -> None:
    etag = None
    while True:
        # The first request does not wait, since the notice may have come already.
        query = f"?wait_for_change=true&timeout_sec={_LONG_POLL}&last_etag={etag}" if etag else ""
        try:
            value, etag = await asyncio.wait_for(_get(f"{_KEY}{query}"), _LONG_POLL + 10)
        except (OSError, ValueError, asyncio.TimeoutError):
            etag = None
        else:
            on_change(value.strip() == "TRUE")
        if not etag:
            await asyncio.sleep(1)


async def _get(path: str) -> tuple[str, str | None]:
    # By hand because urllib costs megabytes and a thread. HTTP/1.0 rules out chunked replies.
    server = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    host, _, port = server.partition(":")
    reader, writer = await asyncio.open_connection(host, int(port or 80))
    try:
        request = f"GET /computeMetadata/v1/{path} HTTP/1.0\r\nHost: {server}\r\n"
        writer.write(f"{request}Metadata-Flavor: Google\r\n\r\n".encode())
        head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    finally:
        writer.close()
    status, *lines = head.split("\r\n")
    if status.split()[1:2] != ["200"]:
        raise ValueError(status)
    headers = {name.lower(): value.strip() for name, _, value in (x.partition(":") for x in lines)}
    return body, headers.get("etag")
