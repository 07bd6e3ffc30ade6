"""Get a ready slice's hosts fit for a launch, or refuse it, while no other launch can step in."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from msgspec.structs import asdict

from tpudeck.agents import orders
from tpudeck.agents.delivery import SliceLost, equip, only_launch, unless_lost
from tpudeck.agents.log_copy import catch_up
from tpudeck.cloud.additions import IfUnclaimed
from tpudeck.errors import Conflict
from tpudeck.launch import replacing, workdir
from tpudeck.launch.inputs import NO_CODE
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunRecord, RunSpec
from tpudeck.model.slices import STORE_LABEL, Slice
from tpudeck.services import Services
from tpudeck.slices import access, creation
from tpudeck.slices.access import SSH_PATIENCE
from tpudeck_agent.protocol.wire import Status


@dataclass
class Preparation:
    services: Services
    slice: Slice
    spec: RunSpec
    bucket: str | None
    previous: RunRecord | None
    may_replace: bool
    recovers: bool
    say: Say

    async def make_ready(
        self, held: AsyncExitStack, code: str | None
    ) -> tuple[Slice, list[Status]]:
        """Returns the slice, and each worker's status. `held` keeps other launches waiting.

        The slice gets this store's labels, unless a run is live on it. If it is preempted meanwhile
        and a recovery can take the run, it is returned as preempted, with no statuses.
        """
        services, slice, say = self.services, await self._admitted(), self.say
        live = self.previous is not None and not self.previous.ended
        what = "the agent" if code in (None, NO_CODE) else "the agent and the code"
        say(f"Sending {what} to {wording.count(slice.hosts, 'worker')}.")
        try:
            lock = held.enter_async_context(only_launch(services, slice, SSH_PATIENCE, say))
            await unless_lost(services, slice, lock)
            found = await unless_lost(services, slice, equip(services, slice, None, SSH_PATIENCE))
            replacing.check_with_its_workers(slice, self.spec, found, self.may_replace)
            if code == NO_CODE:
                await workdir.check_unsynced(
                    services, slice, self.spec, self.previous, self.recovers, say
                )
            live = replacing.any_live(found)
            if not live and not self.spec.only_watches:
                slice = await creation.fit(services, slice, self.bucket, False, say)
            upload = equip(services, slice, code, SSH_PATIENCE, say)
            await unless_lost(services, slice, upload)
        except SliceLost as lost:
            return await self._left_to_recovery(lost, live), []
        if self.previous and self.previous.slice.incarnation == slice.incarnation:
            await catch_up(services, self.previous, logs=False)
        return slice, found

    async def _admitted(self) -> Slice:
        """Add our key. An edit is slow, so an unlabelled slice gets our labels with it."""
        services, slice = self.services, self.slice
        if self.spec.attach or STORE_LABEL in slice.labels:
            await access.admit(services, slice, self.say)
            return slice
        login = await access.login(services, slice.ref.project, slice, self.say)
        fitting = await orders.fitting(services, self.bucket, slice, login)
        news = (
            f"Adding tpudeck's {'SSH key and ' if fitting.user else ''}labels to {slice.ref.name}."
        )
        return await access.refit(services, slice, IfUnclaimed(**asdict(fitting)), news, self.say)

    async def _left_to_recovery(self, lost: SliceLost, live: bool) -> Slice:
        """A run that was live has a recovery of its own under way, which must not be cut short."""
        seen = lost.seen
        if live or self.spec.attach or not (self.recovers and seen and seen.state == "preempted"):
            raise lost
        try:
            await creation.fit(self.services, seen, self.bucket, False, self.say)
        except Conflict:  # it lacks this store's labels, and can no longer be edited
            raise lost from None
        self.say(
            f"{seen.ref.name} was preempted during the launch. The run starts on its successor."
        )
        return seen
