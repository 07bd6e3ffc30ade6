"""Two real Reconcilers and one run through a seeded schedule of faults.

    python -m tests.simulation.keeper 10000

A keeper can be killed, or put to sleep, at any of its awaits, and the cloud can take a request up
to its timeout late. The one thing left out is the documented window: a sleep that begins after a
keeper has read its clock for the last time, and before its request has left.
"""

import heapq
import itertools
import random
import sys
import types

from msgspec.structs import replace

from tests.simulation.batch import run_all
from tests.simulation.cloud import Cloud
from tpudeck import AuthError, CloudError, CloudUnavailable, RateLimited, RunSpec
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.keeper import silence
from tpudeck.model.runs import Budget, Recovery, RunRecord, RunStatus
from tpudeck.model.slices import ZONES_KEY
from tpudeck.recovery.reconciler import TAKEOVER, Reconciler
from tpudeck.run_state import changes
from tpudeck.run_state.status import with_state

STORM, DEADLINE = 600.0, 20000.0
FAULTS = ("preempt",) * 4 + ("stock_out", "quota", "outage", "kill_keeper", "sleep") * 2
FAULTS += ("namesake",) * 2
PEOPLE = ("delete_by_hand", "replace_by_hand", "down", "kill", "finish", "recreate", "run_out")
PEOPLE += ("stop_by_hand", "freeze", "freeze")


@types.coroutine
def pause(seconds):
    yield seconds


class Keeper:
    """One keeper's process, and the World that its Reconciler sees."""

    def __init__(self, world):
        self.world, self.asleep_until, self.life = world, 0.0, 0
        self.skew = world.random.uniform(-20, 20)
        self.boot()

    def boot(self):
        self.life += 1
        self._resume(self._serve(), self.life)

    def _resume(self, coroutine, life):
        if life != self.life:
            coroutine.close()
            return
        wait = self.asleep_until - self.world.now if coroutine.cr_suspended else 0
        self.world.later(
            wait if wait > 0 else coroutine.send(None), lambda: self._resume(coroutine, life)
        )

    async def _serve(self):
        reconciler, rng = Reconciler(self, "run", acts=True), self.world.random
        while True:
            await pause(rng.choice([0.5, 5, 15]))
            try:
                await reconciler.step(given_up=self.world.given_up)
            except CloudError:
                continue  # the store failed

    async def _call(self, effect, changes_something=False):
        world, rng = self.world, self.world.random
        if world.now < world.outage_until and rng.random() < 0.7:
            error = rng.choice([CloudUnavailable, RateLimited, AuthError])
            if changes_something and error is CloudUnavailable and rng.random() < 0.7:
                world.later(rng.uniform(0, REQUEST_SECONDS), lambda: _quietly(effect))
            await pause(rng.uniform(0, 3))
            raise error("no answer")
        # Once it has left, a request lands whatever becomes of its sender.
        answer, delay = (
            [],
            rng.choice([0.1, 0.1, 1, REQUEST_SECONDS * 0.9 if world.now < STORM else 1]),
        )
        world.later(delay * rng.random(), lambda: answer.append(_quietly(effect)))
        await pause(delay)
        self._may_falter()
        await pause(0.01)
        if isinstance(answer[0], Exception):
            raise answer[0]
        return answer[0]

    def _may_falter(self):
        """Faults at random times would seldom fall between two steps of a recovery."""
        world = self.world
        if world.now < STORM and world.record.lease and world.random.random() < 0.1:
            world.later(0, lambda: world.random.choice([world.sleep, world.kill_keeper])(self))

    def clock(self):
        return self.world.now

    def wall_time(self):
        return self.world.now + self.skew

    async def read(self, _):
        return await self._call(lambda: self.world.record)

    async def update(self, _, change):
        return await self._call(lambda: self.world.change(change))

    async def look(self, ref):
        return await self._call(lambda: self.world.cloud.slices.get(ref.zone))

    async def other_runs(self, record):
        return await self._call(lambda: self.world.namesakes_in(record.ref.zone))

    async def finished(self, ref, operation):
        return await self._call(lambda: self.world.cloud.finished(operation))

    async def delete(self, slice):
        return await self._call(lambda: self.world.keeper_deletes(slice), True)

    async def publish(self, record):
        pass

    async def create(self, ref, blueprint, lineage):
        return await self._call(lambda: self.world.keeper_creates(ref, blueprint, lineage), True)

    async def start(self, slice):
        return await self._call(lambda: self.world.keeper_starts(slice), True)

    async def with_final_status(self, record, _):
        return record

    async def past(self, record):
        return record.status.past

    async def note(self, *_):
        await pause(0.01)


def _quietly(effect):
    try:
        return effect()
    except AssertionError:
        raise
    except Exception as error:
        return error


class World:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.now, self.outage_until, self.excuse = 0.0, 0.0, None
        self._agenda, self._order = [], itertools.count()
        self.zones = ["a", "b", "c"][: rng.choice([1, 1, 2, 3])]
        self.cloud = Cloud(self, rng.choice(["node", "node", "queued", "queued", "vm", "group"]))
        blueprint = {"metadata": {ZONES_KEY: ",".join(self.zones)}}
        slice = self.cloud.add("a", blueprint, "ours", "ready")
        self.record = RunRecord("run", "box", 0, RunSpec("train"), slice, "key", True)
        self.record = replace(self.record, status=RunStatus("running"), store_label="store")
        self.may_lose, self.forbidden, self.creates, self.busy_people = set(), False, 0, 0
        self.given_up, self.doomed = False, None  # as a keeper believes, and in truth
        self.reserved = None  # a zone whose namesake is between two slices
        self.keepers = [Keeper(self), Keeper(self)]
        kinds = [rng.choice(FAULTS) for _ in range(rng.randint(2, 10))]
        span = rng.choice([STORM, STORM / 10])  # spread out, or piled onto one recovery
        for kind in kinds + rng.choice([[], [rng.choice(PEOPLE)]]):
            self.later(rng.uniform(0, span), getattr(self, kind))

    def later(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def change(self, change):
        self.record = change(self.record)
        return self.record

    def play(self):
        calm_since = 0.0
        while self.now < STORM or self.now - calm_since < 2 * TAKEOVER:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
            ours = self._ours()
            assert sum(s.state in ("ready", "creating", "queued") for s in ours) <= 1, (
                f"leak: {ours}"
            )
            assert self.now < DEADLINE, (
                f"stuck: {self.record.recovery} {self.record.status.reason} {ours}"
            )
            calm_since = calm_since if self._is_calm(ours) else self.now
        return self._check_the_ending(self._ours())

    def _ours(self):
        return [slice for slice in self.cloud.slices.values() if slice.lineage == "ours"]

    def _is_calm(self, ours):
        record = self.record
        if record.needs_cleanup or self.busy_people or any(s.state == "deleting" for s in ours):
            return False
        if any(s.incarnation == self.doomed and s.state == "ready" for s in ours):
            return False
        return (
            record.ended
            or (not record.recovery and [s.state for s in ours] in (["ready"], ["stopped"]))
            or (record.stopped and not record.recovery and bool(ours) and not ours[0].dead)
        )

    def _check_the_ending(self, ours):
        record = self.record
        assert self.excuse or not record.ended, f"given up: {record.status.reason}"
        known = [
            s for s in ours if (s.ref, s.incarnation) == (record.ref, record.slice.incarnation)
        ]
        assert ours == known, f"leak: {ours}"
        assert self.excuse != "down" or not ours, f"leak after down: {ours}"
        assert not any(s.remnant for s in ours), f"parts were left: {ours}"
        return record.status.state if record.ended else "training", self.creates

    def keeper_deletes(self, wanted):
        slice = self.cloud.slices.get(wanted.ref.zone)
        if slice and self.cloud.queued and slice.incarnation != wanted.incarnation:
            return  # a queued resource is deleted by an id of its own
        may_move = slice and slice.revivable and len(self.zones) > 1
        if slice and not slice.dead and slice.state != "deleting" and not may_move:
            assert slice.incarnation in self.may_lose, f"a live slice was deleted: {slice}"
        self.cloud.delete(wanted.ref.zone)

    def keeper_creates(self, ref, blueprint, lineage):
        assert not self.forbidden, "a slice was recreated after its deletion, or its run's end"
        assert ref.zone != self.reserved, "the name of another run's slice was taken"
        self.creates += 1
        return self.cloud.create(ref.zone, blueprint, lineage)

    def keeper_starts(self, wanted):
        slice = self.cloud.slices.get(wanted.ref.zone)
        if slice is None or slice.incarnation != wanted.incarnation:
            raise CloudError("gone")
        assert slice.state != "stopped", "a VM that a person had stopped was started"
        assert self.forbidden in (False, True), "a VM was started after its run's end"
        return self.cloud.start(slice)

    def _until(self):
        return self.now + self.random.uniform(5, 400)

    def preempt(self):
        for slice in self._ours():
            self.cloud.preempt(slice.ref.zone)

    def stock_out(self):
        for zone in self.random.choice([self.zones, self.zones[:1]]):
            self.cloud.full_until[zone] = self._until()

    def quota(self):
        self.cloud.no_quota_until[self.random.choice(self.zones)] = self._until()

    def namesake(self):
        """Another run's slice of the same name is, or is being recovered, in a spare zone."""
        zone = self.zones[-1]
        if zone not in ("a", self.record.ref.zone, self.reserved, *self.cloud.slices):
            if self.random.random() < 0.5:
                self.reserved = zone
            else:
                self.cloud.add(zone, {}, "theirs", "ready")

    def namesakes_in(self, zone):
        theirs = replace(self.record, id="theirs", recovery=Recovery("0", "theirs"))
        return [theirs] if zone == self.reserved else []

    def outage(self):
        self.outage_until = self._until()

    def kill_keeper(self, keeper=None):
        keeper = keeper or self.random.choice(self.keepers)
        keeper.life += 1
        self.later(self.random.uniform(0, 100), keeper.boot)

    def sleep(self, keeper=None):
        (keeper or self.random.choice(self.keepers)).asleep_until = self._until()

    def _working(self):
        record, slice = self.record, self.cloud.slices.get(self.record.ref.zone)
        steady = not record.ended and not record.recovery and slice and slice.state == "ready"
        return slice if steady else None

    def delete_by_hand(self):
        if slice := self._working():
            self.excuse = self.forbidden = "deleted"
            self.cloud.delete(slice.ref.zone)

    def stop_by_hand(self):
        if (slice := self._working()) and slice.stoppable:
            self.cloud.become(slice, "stopped")

    def replace_by_hand(self):
        if slice := self._working():
            self.excuse = self.forbidden = "replaced"
            self.cloud.add(slice.ref.zone, {}, "theirs", "ready")

    def finish(self):
        if self._working():
            self.excuse = self.forbidden = "finished"
            self.change(lambda record: with_state(record, "succeeded", ""))

    def run_out(self):
        """The hosts are at the cap, and Google takes the slice before they can delete it."""
        if self._working():
            self.excuse = self.forbidden = "capped"
            self.change(lambda record: replace(record, budget=Budget(5, {}, spent=5)))
            self.preempt()

    def freeze(self):
        """A keeper has failed the run unheard. A person may then take the slice up again."""
        if not (slice := self._working()):
            return
        self.excuse, self.given_up, teardown = "frozen", True, self.random.random() < 0.7
        spec = replace(self.record.spec, teardown=teardown)
        self.change(lambda record: silence.ending(replace(record, spec=spec), "frozen"))
        if teardown:
            self.may_lose.add(slice.incarnation)
            self.doomed = slice.incarnation
        if self.random.random() < 0.5:
            self.later(self.random.uniform(0, 20), self._call_teardown_off)

    def _call_teardown_off(self):
        if self.record.lease is None and self.record.slice.state == "ready":
            self.may_lose, self.doomed = set(), None
            wish = self.random.choice([{"stopped": True}, {"epoch": self.record.epoch + 1}])
            self.change(lambda record: replace(record, **wish))

    def recreate(self):
        if slice := self._working():
            self.may_lose.add(slice.incarnation)
            recovery = changes.new_recovery(slice, requested=True)
            self.change(lambda record: replace(record, recovery=recovery, epoch=record.epoch + 1))

    def kill(self):
        self.excuse = "killed"
        self.change(lambda record: replace(record, stopped=True))

    def down(self, began=None):
        """As the command does it: intent, then wait out any lease, then delete what is there."""
        if began is None:
            self.excuse, self.busy_people, began = "down", 1, self.now
            self.change(lambda record: replace(record, deleting=True))
        if self.record.lease and self.record.recovery and self.now - began < TAKEOVER:
            return self.later(0.5, lambda: self.down(began))
        self.forbidden = True
        zone = self.record.ref.zone
        if any(slice.ref.zone == zone for slice in self._ours()):
            self.cloud.delete(zone, with_parts=True)
        # It sweeps up after a deletion that a keeper began, too.
        self.busy_people = any(s.ref.zone == zone and s.has_parts for s in self._ours())
        return self.later(5, lambda: self.down(began)) if self.busy_people else None


def outcome(seed):
    try:
        return World(seed).play()
    except AssertionError as error:
        return "BROKEN", f"seed {seed}: {error}"


if __name__ == "__main__":
    sys.exit(run_all(outcome, int(sys.argv[1]), "creates"))
