"""Choose the provisioning model that a reservation demands.

Dense and calendar-mode reservations need RESERVATION_BOUND, and others refuse it.
"""

import re
from contextlib import suppress

from tpudeck.cloud.compute.calls import Calls
from tpudeck.cloud.compute.stored_specs import TPU_MACHINES, StoredSpec
from tpudeck.cloud.session import status_of
from tpudeck.errors import AuthError, CloudError
from tpudeck.model.slices import SliceRef

_USUALLY_BOUND = "h200", "b200", *TPU_MACHINES
_NAME = re.compile(r"(?:projects/([^/]+)/(?:zones/[^/]+/)?reservations/)?([^/]*)")
_ABOUT_THE_MODEL = re.compile(r"provisioning[ _-]?model|RESERVATION_BOUND", re.IGNORECASE)


async def is_likely_bound(calls: Calls, ref: SliceRef, stored: StoredSpec) -> bool:
    """Guess whether it needs that model. v1 of the API shows dense ones, but not calendar mode."""
    named = _NAME.match(stored.reservation or "")
    assert named
    path = f"projects/{named[1] or ref.project}/zones/{ref.zone}/reservations/{named[2]}"
    with suppress(AuthError):  # one that another project shares can be used without being read
        if (found := await calls.get(path)) and found.get("deploymentType") == "DENSE":
            return True
    return stored.chip in _USUALLY_BOUND


def refuses_the_model(error: CloudError) -> bool:
    return status_of(error) == 400 and bool(_ABOUT_THE_MODEL.search(str(error)))
