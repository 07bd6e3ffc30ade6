"""One finding about a project."""

from collections.abc import Awaitable

from msgspec import Struct

from tpudeck.errors import CloudError


class Check(Struct, frozen=True):
    name: str
    ok: bool | None  # None if it could not be told, or if only some uses need it
    detail: str
    fix: str = ""  # a command, where there is one


async def or_unknown(name: str, check: Awaitable[Check]) -> Check:
    """Return the check, or an unknown one if the cloud did not answer, which is no failure."""
    try:
        return await check
    except CloudError as error:
        return Check(name, None, str(error))
