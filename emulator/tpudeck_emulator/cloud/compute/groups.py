"""The project's managed instance groups, and how they make and remove their members."""

import asyncio
from typing import TYPE_CHECKING

from tpudeck_emulator.cloud.compute import group_rules
from tpudeck_emulator.cloud.compute.capacity import STOCK_OUT
from tpudeck_emulator.cloud.compute.errors import OperationError, bad_request, not_ready
from tpudeck_emulator.cloud.compute.group import Group
from tpudeck_emulator.cloud.compute.instance import Seat
from tpudeck_emulator.cloud.compute.instance_rules import Spec
from tpudeck_emulator.cloud.compute.instances import SOFT_OFF_LIMIT
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.compute.resources import Collection
from tpudeck_emulator.cloud.operations import QUICK_STEP, SLOW_STEP
from tpudeck_emulator.cloud.status import Json, ReasonError
from tpudeck_emulator.tasks import background

if TYPE_CHECKING:
    from tpudeck_emulator.cloud.compute.engine import Engine


class Groups(Collection[Group]):
    def __init__(self, engine: "Engine") -> None:
        super().__init__(engine.site, Group)
        self._engine, self._instances = engine, engine.instances

    def place(self, scope: str, request: Json) -> Group:
        """List a group and name its members, which do not exist yet."""
        versions = [each.get("instanceTemplate", "") for each in request.get("versions", [])]
        url = request.get("instanceTemplate") or next(iter(versions), "")
        template, policy = self._engine.templates.at("resource.instanceTemplate", url), None
        if url := request.get("resourcePolicies", {}).get("workloadPolicy"):
            policy = self._engine.policies.at("resource.resourcePolicies.workloadPolicy", url)
        group = Group(self._site, scope, request, template, policy)
        group_rules.check(request, trial := self._trial(group), template, policy)
        group.name_members(group_rules.check_size(request.get("targetSize"), trial, group.topology))
        return self.add(group)

    def place_members(self, group: Group) -> None:
        seat = Seat(group.topology, list(group.seats)) if group.topology else None
        for name in group.seats:
            spec = self._instances.accept(group.zone, group.member_request(name))
            group.seats[name] = self._instances.place(spec, seat)

    def insert(self, scope: str, request: Json) -> Operation:
        """The operation ends once the group exists, and says nothing of its members."""
        self._fill(group := self.place(scope, request))
        return self._engine.begin("compute.instanceGroupManagers.insert", group)

    def resize(self, group: Group, size: int | None) -> Operation:
        size = group_rules.check_size(size, self._trial(group), group.topology)
        if group.action == "DELETING":
            raise not_ready(group.name)
        if not size:
            self._stop_filling(group)
            background(self._empty(group))
        elif not (present := len(group.managed_instances())):
            group.name_members(size)
            self._fill(group)
        elif size != present:
            raise bad_request("The emulator resizes a group only to zero, or from zero.")
        return self._engine.begin("compute.instanceGroupManagers.resize", group)

    def delete(self, group: Group) -> Operation:
        group.require_ready()
        group.is_ready = False
        self._stop_filling(group)

        async def work() -> None:
            await self._empty(group)
            self.discard(group)

        return self._engine.begin("compute.instanceGroupManagers.delete", group, work())

    def _trial(self, group: Group) -> Spec:
        return self._instances.accept(group.zone, group.member_request(f"{group.base_name}-0"))

    def _fill(self, group: Group) -> None:
        """Make all of its members or none, waiting for as long as it takes."""
        trial, count = self._trial(group), len(group.seats)

        async def work() -> None:
            if trial.is_flex:  # these wait as PENDING instances; the others do not exist
                self.place_members(group)
            code = f"{STOCK_OUT}_WITH_DETAILS"
            while error := self._engine.capacity.shortage(trial, count, code):
                group.report(error)
                await asyncio.sleep(QUICK_STEP)
            group.report(None)
            if not trial.is_flex:
                self.place_members(group)
            await self._instances.stage(group.members)
            for member in group.members:
                self._instances.power_on(member)
            group.action = "NONE"

        async def work_or_undo() -> None:
            try:
                await work()
            except (OSError, ReasonError) as error:
                await asyncio.gather(*map(self._instances.remove, group.members))
                group.seats = dict.fromkeys(group.seats)
                group.report(OperationError(400, "CONDITION_NOT_MET", str(error)))

        if count:
            group.action, group.task = "CREATING", background(work_or_undo())

    def _stop_filling(self, group: Group) -> None:
        if group.task:
            group.task.cancel()
        group.action = "DELETING"
        group.report(None)
        for member in group.members:
            member.begin_stopping()

    async def _empty(self, group: Group) -> None:
        members, seats = group.members, group.seats
        powering_off = (member.host.destroy(SOFT_OFF_LIMIT) for member in members)
        await asyncio.gather(*powering_off, asyncio.sleep(SLOW_STEP))
        await asyncio.gather(*map(self._instances.remove, members))
        if group.seats is seats and group.is_ready:
            group.seats, group.action = {}, "NONE"
