"""See, before a launch, that the hosts will be allowed to delete their slice."""

import json

from tpudeck.errors import AuthError
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import COMPILED, ROOT

_ASK = f"python3 -I -S {ROOT}/current/{COMPILED} may-release {ROOT}"


async def check(services: Services, slice: Slice, guard: wire.SliceLimits, say: Say) -> None:
    """Worker 0 asks with its own token, so its scopes count as well as its roles."""
    done = await (await services.workers()).ssh.run(slice, 0, _ASK, wire.encode(guard))
    try:
        allowed, why = json.loads((done.stdout or b"").splitlines()[-1])
    except (ValueError, IndexError):
        allowed, why = None, "worker 0 gave no answer"
    if allowed is None:
        say(f"Warning: could not check that the hosts may delete {slice.ref.name}: {why}.")
    elif not allowed:
        raise AuthError(
            f"--budget, --teardown and --idle-timeout need the hosts of {slice.ref.name} to delete"
            f" it, and their account may not: {why}"
        )
