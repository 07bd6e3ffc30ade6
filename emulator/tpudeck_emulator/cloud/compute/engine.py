"""All that one project has in Compute Engine."""

import asyncio
import time
from collections.abc import Iterator

from tpudeck_emulator.cloud.compute.capacity import Capacity
from tpudeck_emulator.cloud.compute.disks import Disk
from tpudeck_emulator.cloud.compute.errors import in_use
from tpudeck_emulator.cloud.compute.groups import Groups
from tpudeck_emulator.cloud.compute.instances import Instances
from tpudeck_emulator.cloud.compute.operations import Operation, Work
from tpudeck_emulator.cloud.compute.reservations import Reservation
from tpudeck_emulator.cloud.compute.resources import Collection, R, Resource, Site
from tpudeck_emulator.cloud.compute.sabotage import Sabotage
from tpudeck_emulator.cloud.compute.templates import Policy, Template
from tpudeck_emulator.cloud.operations import QUICK_STEP
from tpudeck_emulator.cloud.quotas import Quotas
from tpudeck_emulator.cloud.status import Json
from tpudeck_emulator.host.machine import Machine
from tpudeck_emulator.settings import ProjectId

_OPERATIONS_LAST = 3600  # seconds, which is all that Google promises


class Engine:
    def __init__(self, project: ProjectId, machine: Machine, quotas: Quotas) -> None:
        self.machine = machine
        self.site = site = Site(project, machine.api_origin)
        self.operations = Collection(site, Operation)
        self.audited: list[Operation] = []  # the audit log keeps what the list forgets
        self.disks = Collection(site, Disk)
        self.templates = Collection(site, Template)
        self.policies = Collection(site, Policy)
        self.reservations = Collection(site, Reservation)
        self.capacity = Capacity(site, machine.faults, quotas, lambda: self.instances)
        self.instances = Instances(self)
        self.groups = Groups(self)
        self.answered: dict[tuple[str, str], Operation] = {}  # by call and request ID
        self.sabotage: dict[str, Sabotage] = {}  # by method

    def everything(self) -> Iterator[Resource]:
        for collection in (self.groups, self.instances, self.disks, self.templates, self.policies):
            yield from collection

    def begin(self, verb: str, target: Resource, work: Work | None = None) -> Operation:
        """Without `work`, the change has been made, and the operation only takes a moment."""
        names = {"targetLink": target.link, "targetId": target.uid}
        work = work or asyncio.sleep(QUICK_STEP)
        self.audited.append(operation := Operation(self.site, target.scope, verb, names, work))
        return self.operations.add(operation)

    def expire_operations(self, older_than: float = _OPERATIONS_LAST) -> None:
        for operation in self.operations:
            if operation.ended and time.monotonic() - operation.ended >= older_than:
                self.operations.discard(operation)

    def insert_disk(self, scope: str, request: Json) -> Operation:
        return self.begin("insert", self.disks.add(Disk(self.site, scope, request)))

    def insert_template(self, scope: str, request: Json) -> Operation:
        template = Template(self.site, scope, request)
        self.instances.accept(template.zones[0], template.trial_request())
        return self._insert(self.templates, template)

    def insert_policy(self, scope: str, request: Json) -> Operation:
        return self._insert(self.policies, Policy(self.site, scope, request))

    def delete_disk(self, disk: Disk) -> Operation:
        disk.require_unused()
        self.disks.discard(disk)
        return self.begin("delete", disk)

    def delete_template(self, template: Template) -> Operation:
        return self._delete(self.templates, template, "instance_template")

    def delete_policy(self, policy: Policy) -> Operation:
        return self._delete(self.policies, policy, "resource_policy")

    def _insert(self, collection: Collection[R], member: R) -> Operation:
        """No group can use it until the operation is done."""
        collection.add(member).is_ready = False

        async def work() -> None:
            await asyncio.sleep(QUICK_STEP)
            member.is_ready = True

        return self.begin("insert", member, work())

    def _delete(self, collection: Collection[R], member: R, word: str) -> Operation:
        member.require_ready()
        for group in self.groups:
            if member in (group.template, group.policy):
                raise in_use(word, member.name, group.name)
        member.is_ready = False

        async def work() -> None:
            await asyncio.sleep(QUICK_STEP)
            collection.discard(member)

        return self.begin("delete", member, work())
