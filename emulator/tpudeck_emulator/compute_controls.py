"""What a handle can do to an instance, or to all the members of a managed group."""

import asyncio

from tpudeck_emulator.cloud.compute.engine import Engine
from tpudeck_emulator.cloud.compute.group import Group
from tpudeck_emulator.cloud.compute.instance import Instance
from tpudeck_emulator.cloud.compute.resources import pacific_time
from tpudeck_emulator.errors import EmulatorError, require_worker


class ComputeSlice:
    def __init__(self, engine: Engine, target: Instance | Group) -> None:
        self._engine, self.target = engine, target
        seats = target.seats.values() if isinstance(target, Group) else [target]
        self._instances = [instance for instance in seats if instance]  # by worker number

    @property
    def preempted_at(self) -> float | None:
        """When the last of its hosts went."""
        times = [each.preempted_at or 0 for each in self._instances]
        return max(times) if times and all(times) else None

    def running(self, worker: int | None = None) -> list[Instance]:
        """The instances that are, of all or of one worker. There must be one."""
        name, chosen = self.target.short_name, self._instances
        if worker is not None and chosen:
            require_worker(name, worker, len(chosen))
            chosen = [chosen[worker]]
        if not (running := [each for each in chosen if each.status == "RUNNING"]):
            status = chosen[0].status if chosen else "empty"
            raise EmulatorError(f"{name} is {status}. Choose a RUNNING instance or group.")
        return running

    async def preempt(self, notice: bool) -> None:
        operations = [self._engine.instances.preempt(each, notice) for each in self.running()]
        if not notice:
            await asyncio.gather(*(operation.wait() for operation in operations))

    def backdate(self, seconds: float) -> None:
        self.target.created = then = pacific_time(seconds_ago=seconds)
        for instance in self._instances:
            instance.created = then
            instance.times = dict.fromkeys(instance.times, then)
            if instance.status == "RUNNING":
                self._engine.instances.limit_run(instance, seconds_run=seconds)
