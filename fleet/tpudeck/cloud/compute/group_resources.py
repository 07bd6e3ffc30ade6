"""Create and delete the three resources of a multi-host slice: template, policy and group.

The template is made first and deleted last. So whatever a killed process leaves includes it, and
the listing shows such a template as a failed slice.
"""

import asyncio
from contextlib import suppress

from tpudeck.cloud.compute import bodies, paths
from tpudeck.cloud.compute.calls import Calls, deadline
from tpudeck.cloud.compute.stored_specs import StoredSpec
from tpudeck.cloud.session import Json
from tpudeck.errors import CloudError, CloudUnavailable
from tpudeck.model.slices import SliceRef

_ANOTHER_DELETE_SECONDS = 3.0


async def create(
    calls: Calls, ref: SliceRef, blueprint: Json, stored: StoredSpec, lineage: str
) -> str:
    """Create all three, and return the group's operation. A refusal undoes what was made."""
    by, template = deadline(), bodies.template(ref, blueprint, stored, lineage)
    await calls.carry_out("insert", paths.template(ref), by, body=template)
    try:
        # There may be one, if someone deleted a template by hand.
        if leftover := await _ours(calls, ref, paths.policy(ref)):
            await _delete(calls, leftover, by)
        await calls.carry_out("insert", paths.policy(ref), by, body=bodies.policy(ref, stored))
        operation = await calls.send("insert", paths.group(ref), by, body=bodies.group(ref, stored))
    except CloudError as error:
        if not isinstance(error, CloudUnavailable):  # else the group may be on its way
            with suppress(CloudError):
                await delete_rest(calls, ref, None, by)
        raise
    assert operation
    return operation


async def delete_rest(calls: Calls, ref: SliceRef, incarnation: str | None, by: float) -> None:
    """Delete the policy and the template. Google refuses while a group still uses them."""
    # In this order, the policy cannot be a successor's unless the template is too.
    policy = await _ours(calls, ref, paths.policy(ref))
    template = await _ours(calls, ref, paths.template(ref))
    if template and incarnation in (None, template["id"]):
        for part in filter(None, (policy, template)):
            await _delete(calls, part, by)


async def _ours(calls: Calls, ref: SliceRef, path: str) -> Json | None:
    part = await calls.get(path)
    return part if part and paths.marked(ref.project, part) == ref else None


async def _delete(calls: Calls, part: Json, by: float) -> None:
    path = paths.path_of(part["selfLink"])

    async def is_there() -> bool:
        now = await calls.get(path)
        return now is not None and now["id"] == part["id"]

    if await is_there():
        try:
            await calls.carry_out("delete", path, by)
        except CloudError as error:  # perhaps only because a keeper is deleting it too
            if "not ready" in str(error):
                await asyncio.sleep(_ANOTHER_DELETE_SECONDS)
            if await is_there():
                raise
