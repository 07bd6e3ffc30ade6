"""Delete a queued request from one of its new hosts, for a user who asked while Google refused."""

import json
import sys

from tpudeck_agent.system import api


def main() -> None:
    """Fail on any refusal, so that the startup script reads its orders again and retries."""
    url = json.load(sys.stdin)["request"]
    try:
        api.call("DELETE", f"{url}?force=true")
    except api.ApiError as error:
        sys.exit(f"tpudeck: could not delete {url}: {error}")
