"""A simulated cloud with one slice's name in a few zones. Requests take effect when they land."""

import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from tpudeck import Cancelled, CloudError, CloudUnavailable, NoCapacity, QuotaExceeded
from tpudeck.model.slices import LINEAGE_LABEL, STORE_LABEL, Endpoint, Slice, SliceRef

HOSTS = (Endpoint("127.0.0.1"),)


@dataclass
class Operation:
    outcome: object = False  # True, or an error


class Cloud:
    """A `kind` is a node, a queued node, a VM that outlives its preemption, or a group."""

    def __init__(self, world, kind):
        self.world, self.kind, self.queued = world, kind, kind == "queued"
        self.slices, self.operations = {}, {}
        self.full_until, self.no_quota_until = {}, {}
        self._ids = itertools.count(1)
        self._creating = {}

    def add(self, zone, blueprint, lineage, state):
        number = str(next(self._ids))
        self.slices[zone] = Slice(
            *(SliceRef("lab", zone, "box"), "tpu", number, "v6e-8", 1, state, "spot"),
            endpoints=HOSTS if state == "ready" else (),
            labels={LINEAGE_LABEL: lineage, STORE_LABEL: "store"},
            blueprint=blueprint,
            queued_resource=f"request-{number}" if self.queued else None,
            stoppable=self.kind == "vm",
            has_parts=self.kind == "group",
        )
        return self.slices[zone]

    def become(self, slice, state, **more):
        """Unless that incarnation has gone, or is on its way out."""
        now = self.slices.get(slice.ref.zone)
        if now and now.incarnation == slice.incarnation and now.state != "deleting":
            hosts, more = HOSTS if state == "ready" else (), {"revivable": False, **more}
            self.slices[slice.ref.zone] = replace(now, state=state, endpoints=hosts, **more)
            return True
        return False

    def create(self, zone, blueprint, lineage):
        world = self.world
        if zone in self.slices:
            raise CloudError("already exists")
        if world.now < self.no_quota_until.get(zone, 0):
            raise QuotaExceeded("no quota")
        slice = self.add(zone, blueprint, lineage, "queued" if self.queued else "creating")
        if self.kind == "group" and world.random.random() < 0.2:
            self.become(slice, "failed", remnant=True, note="no hosts")
            raise CloudUnavailable("only its template was made")
        operation = self.operations[slice.incarnation] = Operation(self.queued)
        expires = world.now + world.random.choice([60, 5000])

        def arrive():
            if self.slices.get(zone) != slice:
                return
            if world.now >= self.full_until.get(zone, 0):
                operation.outcome = self.become(slice, "ready")
            elif not self.queued:
                operation.outcome = NoCapacity("no room")
                del self.slices[zone]
            elif world.now >= expires:
                self.become(slice, "failed", ending="expired")
                world.excuse = "expired"
            else:
                world.later(20, arrive)

        world.later(world.random.choice([1, 1, 30, 200]), arrive)
        return slice.incarnation

    def start(self, slice):
        world, zone = self.world, slice.ref.zone
        if not (slice.revivable and self.become(slice, "creating")):
            raise CloudError("not ready")
        operation = self.operations[name := f"start-{next(self._ids)}"] = Operation()

        def arrive():
            if world.now >= self.full_until.get(zone, 0):
                operation.outcome = self.become(slice, "ready") or Cancelled("deleted")
            else:
                self.become(slice, "preempted", revivable=True)
                operation.outcome = NoCapacity("no room")

        world.later(world.random.choice([1, 30]), arrive)
        return name

    def finished(self, name):
        if isinstance(outcome := self.operations[name].outcome, CloudError):
            raise outcome
        return outcome

    def delete(self, zone, why=None, with_parts=False):
        slice = self.slices.get(zone)
        if slice and slice.remnant:
            del self.slices[zone]
            return
        if slice is None or not self.become(slice, "deleting"):
            return
        if (operation := self.operations.get(slice.incarnation)) and operation.outcome is False:
            operation.outcome = why or Cancelled("deleted")

        def go():
            del self.slices[zone]
            if slice.has_parts and not with_parts:
                left = {"state": "failed", "remnant": True, "ending": "deleted", "endpoints": ()}
                self.slices[zone] = replace(slice, **left)

        self.world.later(self.world.random.choice([1, 40]), go)

    def preempt(self, zone):
        slice = self.slices.get(zone)
        if slice and slice.stoppable:
            if slice.state == "ready":
                self.become(slice, "preempted", revivable=True)
        elif slice and slice.state in ("ready", "creating") and self.become(slice, "preempted"):
            operation = self.operations.get(slice.incarnation)
            if operation and operation.outcome is False:
                operation.outcome = NoCapacity("preempted while being created")
