"""Send an event to a webhook. A webhook's URL is a secret, so no message here includes it."""

import http.client
import json
import sys
import time
import urllib.error
import urllib.request
from typing import Any

from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.tasks import webhooks

_TIMEOUT = 10.0
_PAUSES = (1.0, 4.0, 15.0, None)


def send(url: str, name: str, event: dict[str, Any], slice: str = "") -> str | None:
    """Tell of an event of the run `name`, trying four times. Returns why it failed, or None."""
    text = f"{name}: {event['text']}."
    if event["verdict"]:
        text += f" {event['verdict']['advice']}"
    if slice not in ("", name):
        text += f" Slice: {slice}."
    fields = {**event, "event": event["kind"], "run": name, "slice": slice or None, "text": text}
    url, kind, body = webhooks.request(url, fields)
    request = urllib.request.Request(url, body, {"Content-Type": kind, "User-Agent": "tpudeck"})
    for pause in _PAUSES:
        try:
            urllib.request.urlopen(request, timeout=_TIMEOUT).close()
            return None
        except urllib.error.HTTPError as error:
            problem = f"it answered {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except (OSError, ValueError, http.client.HTTPException):
            problem = "it did not answer"
        if pause:
            time.sleep(pause)
    return problem


def main(_: Layout) -> None:
    print(json.dumps(send(*json.load(sys.stdin))))
