"""One managed instance group, as it describes itself and its members."""

import asyncio
import random
import string
from collections import Counter

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud.compute import group_rules
from tpudeck_emulator.cloud.compute.errors import OperationError
from tpudeck_emulator.cloud.compute.instance import Instance
from tpudeck_emulator.cloud.compute.resources import (
    Resource,
    Site,
    new_fingerprint,
    pacific_time,
    valid_name,
)
from tpudeck_emulator.cloud.compute.templates import Policy, Template
from tpudeck_emulator.cloud.operations import timestamp
from tpudeck_emulator.cloud.status import Json

_ACTIONS = (
    "none creating creatingWithoutRetries verifying recreating deleting abandoning restarting "
    "refreshing suspending resuming stopping starting"
)
_STATUSES = "nonExistent pending provisioning staging running stopping terminated"
_SUFFIX = string.ascii_lowercase + string.digits


class Group(Resource):
    kind = "instanceGroupManager"

    def __init__(
        self, site: Site, scope: str, request: Json, template: Template, policy: Policy | None
    ) -> None:
        super().__init__(site, scope, valid_name(request))
        self.template, self.policy, self._request = template, policy, request
        self.topology = policy.topology if policy else ""
        self.base_name = group_rules.base_name(request)
        self.zone = group_rules.choose_zone(scope, request, template)
        self.action = "NONE"  # what it is doing to all of its members
        self.task: asyncio.Task[None] | None = None  # which creates them
        self.errors: list[Json] = []
        # By name, in the order of their worker numbers. One that waits for capacity is None.
        self.seats: dict[str, Instance | None] = {}
        self._last_error: Json | None = None
        self._fingerprint = new_fingerprint()

    @property
    def members(self) -> list[Instance]:
        return [each for each in self.seats.values() if each and not each.is_deleted]

    def name_members(self, count: int) -> None:
        """Their order is not that of their names, so that no client can come to rely on it."""
        names: set[str] = set()
        while len(names) < count:
            names.add(f"{self.base_name}-{''.join(random.choices(_SUFFIX, k=4))}")
        order = random.sample(sorted(names), count)
        order = order[::-1] if order == sorted(order) else order
        self.seats = dict.fromkeys(sorted(order) if flipped("workers-by-name") else order)

    def member_request(self, name: str) -> Json:
        request = self.template.instance_request(self.zone, name)
        marks = {"instance-template": self.template.numbered_name, "created-by": self.numbered_name}
        items = request.setdefault("metadata", {}).setdefault("items", [])
        items += [{"key": key, "value": value} for key, value in marks.items()]
        return request

    def report(self, error: OperationError | None) -> None:
        """Note why its members cannot be made yet, or that they can."""
        if error and error.entry != self._last_error:
            self.errors += [
                {
                    "error": error.entry,
                    "timestamp": pacific_time(),
                    "instanceActionDetails": {"action": "CREATING", "instance": self._link(name)},
                }
                for name in sorted(self.seats)
            ]
        self._last_error = error.entry if error else None

    def managed_instances(self) -> list[Json]:
        """A member that was deleted is not replaced, and leaves the list."""
        listed = []
        for name, instance in sorted(self.seats.items()):
            entry: Json = {
                "name": name,
                "instance": self._link(name),
                "currentAction": self.action,
                "version": {"instanceTemplate": self.template.link},
            }
            if instance:
                entry |= {"id": instance.uid, "instanceStatus": instance.status}
            if self._last_error:
                entry["lastAttempt"] = {"errors": {"errors": [self._last_error]}}
            if not (instance and instance.is_deleted):
                listed.append(entry)
        return listed

    def _link(self, member: str) -> str:
        return self.site.link(f"zones/{self.zone}/instances/{member}")

    def _fields(self) -> Json:
        managed = self.managed_instances()
        fields = {
            "targetSizePolicy": {"mode": "INDIVIDUAL"},
            "listManagedInstancesResults": "PAGELESS",
            **self._request,
            "baseInstanceName": self.base_name,
            "instanceTemplate": self.template.link,
            "versions": [{"instanceTemplate": self.template.link}],
            "instanceGroup": self.site.link(f"{self.scope}/instanceGroups/{self.short_name}"),
            "fingerprint": self._fingerprint,
            "targetSize": 0 if self.action == "DELETING" else len(managed),
            "currentActions": dict.fromkeys(_ACTIONS.split(), 0)
            | {self.action.lower(): len(managed)},
        }
        if self.policy:
            fields["resourcePolicies"] = {"workloadPolicy": self.policy.link}
        if "distributionPolicy" in fields:
            zones = [{"zone": self.site.link(f"zones/{self.zone}")}]
            fields["distributionPolicy"] = fields["distributionPolicy"] | {"zones": zones}
        is_bulk = fields["targetSizePolicy"].get("mode") == "BULK"
        return fields | {"status": self._status(managed, is_bulk)}

    def _status(self, managed: list[Json], is_bulk: bool) -> Json:
        """It is stable whenever it is doing nothing, even if every member has stopped."""
        status: Json = {"isStable": self.action == "NONE", "versionTarget": {"isReached": True}}
        if is_bulk:
            bulk = status["bulkInstanceOperation"] = {"inProgress": self.action == "CREATING"}
            if self._last_error:
                check = {"timestamp": timestamp(), "error": {"errors": [self._last_error]}}
                status["bulkInstanceOperation"] = bulk | {"lastProgressCheck": check}
        if self.topology and managed:
            seen = Counter(
                each.get("instanceStatus", "").lower() or "nonExistent" for each in managed
            )
            status["currentInstanceStatuses"] = {name: seen[name] for name in _STATUSES.split()}
            settled = "ACTIVE" if seen["running"] == len(self.seats) else "FAILED"
            state = {"CREATING": "ACTIVATING", "DELETING": "DEACTIVATING"}.get(self.action, settled)
            applied = {"acceleratorTopology": self.topology, "state": state}
            status["appliedAcceleratorTopologies"] = [applied]
        return status
