"""Make and remove the three resources of a multi-host slice.

The template is made first and deleted last. So whatever a killed process leaves includes it, and
the listing shows such a template as a failed slice.
"""

import asyncio
from contextlib import suppress

from tpudeck.cloud.compute import bodies, paths
from tpudeck.cloud.compute.changes import Changes, deadline
from tpudeck.cloud.compute.paths import Json
from tpudeck.cloud.compute.reads import Reads
from tpudeck.cloud.compute.stored_specs import Recipe
from tpudeck.errors import CloudError, CloudUnavailable
from tpudeck.model.slices import SliceRef

_RIVAL = 3.0


class Assembly:
    def __init__(self, reads: Reads, changes: Changes) -> None:
        self._reads, self._changes = reads, changes

    async def make(self, ref: SliceRef, blueprint: Json, recipe: Recipe, lineage: str) -> str:
        """Once begun it is finished, so that whoever cancels it can see all there is to undo."""
        making = asyncio.create_task(self._make(ref, blueprint, recipe, lineage))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            with suppress(CloudError):
                await making
            raise

    async def _make(self, ref: SliceRef, blueprint: Json, recipe: Recipe, lineage: str) -> str:
        changes, by = self._changes, deadline()
        template = bodies.template(ref, blueprint, recipe, lineage)
        await changes.carry_out("insert", paths.template(ref), by, body=template)
        try:
            # There may be one, if someone deleted a template by hand.
            await self._discard(await self._ours(ref, paths.policy(ref)), by)
            await changes.carry_out(
                "insert", paths.policy(ref), by, body=bodies.policy(ref, recipe)
            )
            operation = await changes.send(
                "insert", paths.group(ref), by, body=bodies.group(ref, recipe)
            )
        except CloudError as error:
            if not isinstance(error, CloudUnavailable):  # else the group may be on its way
                with suppress(CloudError):
                    await self.sweep(ref, None, by)
            raise
        assert operation
        return operation

    async def sweep(self, ref: SliceRef, incarnation: str | None, by: float) -> None:
        """Once the group has gone. Google refuses to delete what a group still uses."""
        # In this order, the policy cannot be a successor's unless the template is too.
        policy = await self._ours(ref, paths.policy(ref))
        template = await self._ours(ref, paths.template(ref))
        if template and incarnation in (None, template["id"]):
            await self._discard(policy, by)
            await self._discard(template, by)

    async def _ours(self, ref: SliceRef, path: str) -> Json | None:
        part = await self._reads.get(path)
        return part if part and paths.marked(ref.project, part) == ref else None

    async def _discard(self, part: Json | None, by: float) -> None:
        async def is_there() -> bool:
            now = await self._reads.get(paths.path_of(part["selfLink"])) if part else None
            return bool(part and now and now["id"] == part["id"])

        if part and await is_there():
            try:
                await self._changes.carry_out("delete", paths.path_of(part["selfLink"]), by)
            except CloudError as error:  # perhaps only because a keeper is deleting it too
                await asyncio.sleep(_RIVAL * ("not ready" in str(error)))
                if await is_there():
                    raise
