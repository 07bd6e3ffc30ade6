"""Give a service account a role on one resource, and leave the rest of its policy alone."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable

from tpudeck.cloud.session import Json, Session, status_of
from tpudeck.errors import CloudError, InvalidInput, NotFound

POLICY_VERSION = 3  # reading an older one, and writing it back, would drop others' conditions
_TRIES = 5


async def account(session: Session, project: str, named: str | None) -> str:
    """Return the service account that is named, or else the one that slices use by default."""
    if named:
        if not re.fullmatch(r"[^\s@:]+@[^\s@]+", email := named.removeprefix("serviceAccount:")):
            raise InvalidInput(f"{named!r} is not a service account. Give its email address.")
        return email
    doing = f"look up the default service account of {project}"
    found = await session.get(doing, "compute", f"projects/{project}") or {}
    if "defaultServiceAccount" not in found:
        raise NotFound(f"{project} has no default service account. Name the one to use.")
    return str(found["defaultServiceAccount"])


def roles_of(policy: Json, email: str) -> set[str]:
    return {
        binding["role"]
        for binding in policy.get("bindings", ())
        if f"serviceAccount:{email}" in binding.get("members", ()) and "condition" not in binding
    }


async def grant(
    read: Callable[[], Awaitable[Json]],
    write: Callable[[Json], Awaitable[object]],
    roles: Iterable[str],
    email: str,
) -> None:
    """Add roles to a policy. If its etag shows that someone else wrote first, do it again."""
    for tries_left in reversed(range(_TRIES)):
        policy = await read()
        if not (lacking := sorted(set(roles) - roles_of(policy, email))):
            return
        bindings = policy.setdefault("bindings", [])
        for role in lacking:
            plain = (each for each in bindings if each["role"] == role and "condition" not in each)
            if (binding := next(plain, None)) is None:
                bindings.append(binding := {"role": role})
            binding["members"] = [*binding.get("members", ()), f"serviceAccount:{email}"]
        try:
            await write(policy)
            return
        except CloudError as error:
            if status_of(error) not in (409, 412) or not tries_left:
                raise
        await asyncio.sleep(0.5)
