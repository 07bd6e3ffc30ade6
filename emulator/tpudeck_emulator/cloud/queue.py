"""The life of queued resources: from the queue to nodes, and from their loss to deletion."""

import asyncio
import time
from typing import TYPE_CHECKING

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud import refusals, status
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.operations import (
    EMPTY,
    QUICK_STEP,
    SLOW_STEP,
    TPU_TYPES,
    Operation,
    timestamp,
)
from tpudeck_emulator.cloud.queued_resource import QueuedResource, request_name
from tpudeck_emulator.cloud.status import ApiError, Code, Json
from tpudeck_emulator.tasks import background

if TYPE_CHECKING:
    from tpudeck_emulator.cloud.project import Project

_WAITING = ("ACCEPTED", "WAITING_FOR_RESOURCES")
_DELETABLE = (*_WAITING, "SUSPENDED", "FAILED")


class Queue:
    def __init__(self, project: "Project") -> None:
        self.requests: dict[str, QueuedResource] = {}
        # By verb, zone and request ID. They outlive a request, so a late retry creates nothing.
        self.answered: dict[tuple[str, str, str], Operation] = {}
        self._project = project
        self._lives: dict[str, asyncio.Task[None]] = {}

    def request(self, zone: str, its_id: str) -> QueuedResource:
        name = request_name(self._project.identity.id, zone, its_id)
        if not (request := self.requests.get(name)):
            raise status.not_found(name)
        return request

    def create(self, zone: str, its_id: str, fields: Json) -> Operation:
        request = QueuedResource(self._project.identity, zone, its_id, fields)
        if request.name in self.requests:
            raise status.already_exists(request.name)
        promised = {
            node.name
            for other in self.requests.values()
            if other.state in _WAITING
            for node in other.nodes
        }
        for node in request.nodes:
            self._project.check_room(node)
            if node.name in promised:
                raise status.already_exists(node.name)
        self._project.quotas.check_tpus(request.nodes)
        if self._project.faults.in_force("no-queue", zone):
            raise refusals.no_queue(request.nodes[0])
        refusal = self._project.refusal(request.nodes[0])
        self.requests[request.name] = request

        async def work() -> Json:
            await asyncio.sleep(SLOW_STEP if refusal else QUICK_STEP)
            if refusal and request.state == "ACCEPTED":
                del self.requests[request.name]
                raise refusal
            if request.state == "ACCEPTED":  # and not deleted meanwhile
                request.enter("WAITING_FOR_RESOURCES")
                self._lives[request.name] = background(self._live(request))
            return {"@type": TPU_TYPES + "QueuedResource", **request.resource()}

        return self._project.operate("create", request.name, work())

    def adopt(self, request: QueuedResource) -> None:
        """List a request in the state that it has. One that is waiting waits for ever."""
        self.requests[request.name] = request
        if request.state == "ACTIVE":
            self._lives[request.name] = background(self._suspend_when_lost(request))

    def delete(self, request: QueuedResource, force: bool) -> Operation:
        allowed: tuple[str, ...] = (*_DELETABLE, "ACTIVE") if force else _DELETABLE
        if force and flipped("force-always-deletes"):
            allowed = (*allowed, "PROVISIONING", "SUSPENDING")
        _require(request, "Delete", *allowed)
        if life := self._lives.pop(request.name, None):
            life.cancel()
        request.enter("DELETING")

        async def work() -> Json:
            await asyncio.gather(self._remove_nodes(request), asyncio.sleep(SLOW_STEP))
            del self.requests[request.name]
            return EMPTY

        return self._project.operate("delete", request.name, work())

    def reset(self, request: QueuedResource) -> Operation:
        _require(request, "Reset", "ACTIVE")

        async def work() -> Json:
            await asyncio.gather(
                *(host.reboot(hard=True) for node in request.nodes for host in node.hosts)
            )
            return {"@type": TPU_TYPES + "QueuedResource", **request.resource()}

        return self._project.operate("reset", request.name, work())

    async def _live(self, request: QueuedResource) -> None:
        try:
            await self._wait_for_capacity(request)
            await self._provision(request)
        except ApiError as error:
            if request.state == "PROVISIONING":
                request.enter("SUSPENDING", "SERVICE")
                await asyncio.sleep(SLOW_STEP)
            await self._remove_nodes(request)
            request.fail(error)
        else:
            await self._suspend_when_lost(request)

    async def _wait_for_capacity(self, request: QueuedResource) -> None:
        while True:
            await asyncio.sleep(QUICK_STEP)
            if (now := time.time()) >= request.valid_until:
                message = "The request could not be fulfilled before its valid-until time."
                raise ApiError(Code.DEADLINE_EXCEEDED, message)
            is_stocked_out = self._project.faults.in_force("stockout", request.zone)
            if now >= request.valid_after and not is_stocked_out:
                return

    async def _provision(self, request: QueuedResource) -> None:
        for node in request.nodes:
            self._project.check_room(node)  # a plain create may have taken the name during the wait
            node.create_time = timestamp()
        request.enter("PROVISIONING")
        creations = [self._project.provision(node, has_capacity=True) for node in request.nodes]
        for outcome in asyncio.as_completed([_outcome(each) for each in creations]):
            if not (error := await outcome):
                continue
            if error.code in (Code.INTERNAL, Code.RESOURCE_EXHAUSTED):
                raise error
            if error.code == Code.ABORTED:  # a person's delete, which suspends the request
                return
            await asyncio.sleep(SLOW_STEP)  # preempted
            raise refusals.opaque()
        request.activate()

    async def _suspend_when_lost(self, request: QueuedResource) -> None:
        """The loss of any one node, or the end of its time, takes all the nodes."""
        losses = [asyncio.create_task(node.lost.wait()) for node in request.nodes]
        # One that is not ACTIVE lost a node while provisioning, and cannot carry on.
        carries_on = request.state == "ACTIVE" and flipped("slices-outlive-loss")
        when = asyncio.ALL_COMPLETED if carries_on else asyncio.FIRST_COMPLETED
        try:
            _, left = await asyncio.wait(losses, timeout=request.seconds_to_run, return_when=when)
        finally:
            for loss in losses:
                loss.cancel()
        was_preempted = any(node.preempted_at for node in request.nodes)
        has_expired = bool(left) if carries_on else len(left) == len(losses)
        initiator = "SERVICE" if was_preempted or has_expired else "USER"
        if was_preempted:
            await asyncio.sleep(SLOW_STEP)  # a poll may or may not catch the node PREEMPTED
        request.enter("SUSPENDING", initiator)
        await self._remove_nodes(request)
        await asyncio.sleep(QUICK_STEP)
        request.enter("SUSPENDED", initiator)

    async def _remove_nodes(self, request: QueuedResource) -> None:
        await asyncio.gather(*map(self._remove, request.nodes))

    async def _remove(self, node: Node) -> None:
        """See this very node gone, whoever began deleting it. Its name may be another's by now."""
        if self._project.nodes.get(node.name) is not node:
            return
        if node.state != "DELETING":
            self._project.delete(node)
        if node.operation:
            await node.operation.finished()


def _require(request: QueuedResource, verb: str, *states: str) -> None:
    if request.state not in states:
        message = (
            f"{verb}QueuedResource is not supported when state is {request.state} "
            f"(must be one of [{' '.join(states)}])"
        )
        raise ApiError(Code.FAILED_PRECONDITION, status.with_event_id(message))


async def _outcome(operation: Operation) -> ApiError | None:
    await operation.finished()
    return operation.error
