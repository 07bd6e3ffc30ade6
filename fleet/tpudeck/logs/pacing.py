"""How often hosts are asked for lines, and so how long a line may take to arrive."""

import time

from tpudeck.model.host_clocks import SECOND

_REQUESTS_A_SECOND = 160  # to all of a slice's hosts together


def poll_interval(hosts: int) -> float:
    """Return the seconds between two requests to a host, which let lines travel in batches."""
    return min(max(hosts / _REQUESTS_A_SECOND, 0.05), 1.0)


def settled(hosts: int) -> int:
    """Return the time before which every host that answers has had its turn to send lines."""
    return round((time.time() - poll_interval(hosts) - 0.2) * SECOND)
