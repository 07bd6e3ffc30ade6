"""Requests to Compute Engine: reads as plain REST, and changes through Google's client."""

import asyncio
import time
import uuid
from typing import Any

from tpudeck.cloud.compute.paths import leaf, path_of, seconds
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.cloud.session import Json, Session, status_of
from tpudeck.concurrency import Backoff
from tpudeck.errors import (
    AuthError,
    Cancelled,
    CloudError,
    CloudUnavailable,
    NoCapacity,
    QuotaExceeded,
)

# By collection: Google's client, and what its requests call one of them.
_KINDS = {
    "zones/instances": ("Instances", "instance"),
    "zones/instanceGroupManagers": ("InstanceGroupManagers", "instance_group_manager"),
    "regions/instanceGroupManagers": ("RegionInstanceGroupManagers", "instance_group_manager"),
    "regions/resourcePolicies": ("ResourcePolicies", "resource_policy"),
    "global/instanceTemplates": ("InstanceTemplates", "instance_template"),
}
_BODIES = {"set_metadata": "metadata", "set_labels": "instances_set_labels_request"}
_WORDS = {"insert": "create", "set_metadata": "edit the metadata of", "set_labels": "label"}
_PAUSES = 0, 0.25, 0.75, 1.75  # before each try of a change
_LEAST = 2.0  # with fewer seconds left than this, nothing is sent


def deadline() -> float:
    """Return when a change's requests must end. After it, a keeper takes it that none can land."""
    return time.time() + REQUEST_SECONDS - 1  # a monotonic clock would not count a sleep


def explain(error: Json) -> CloudError:
    """Translate one of the errors of an operation, or of a group that waits for its hosts."""
    code = str(error.get("code", ""))
    said = str(error.get("message") or code).rstrip(".")
    if "RESOURCE_POOL_EXHAUSTED" in code or code in ("INSUFFICIENT_CAPACITY", "STOCKOUT"):
        return NoCapacity(f"{said}.")
    if code == "QUOTA_EXCEEDED":
        return QuotaExceeded(f"{said}. Ask Google for more: Compute Engine counts its own quota.")
    return (Cancelled if "CANCEL" in code else CloudError)(f"The operation failed: {said}.")


def _request(verb: str, path: str, fields: Json) -> tuple[str, str, Json]:
    """Return the method, class and fields of a change. Its `body`, if any, is among `fields`.

    Only the `_unary` methods will do: the others wait on a client of their own, which ignores an
    endpoint override.
    """
    _, project, scope, *place, collection, name = path.split("/")
    client, noun = _KINDS[f"{scope}/{collection}"]
    fields = {**fields, "project": project}
    if place:
        fields[scope.removesuffix("s")] = place[0]
    if verb != "insert":
        fields[noun] = name
    if "body" in fields:
        fields[f"{_BODIES.get(verb, noun)}_resource"] = fields.pop("body")
    singular = client.replace("Policies", "Policy").removesuffix("s")
    kind = f"{verb.title().replace('_', '')}{singular}Request"
    return f"{client}Client.{verb}_unary", kind, fields


class Calls:
    def __init__(self, session: Session) -> None:
        self.session = session

    async def get(self, path: str, **query: str) -> Json | None:
        """Read one resource. Returns None only when Compute Engine says that there is none."""
        return await self.session.get(f"look up {leaf(path)}", "compute", path, **query)

    async def items(self, path: str, **query: str) -> list[Json]:
        return await self.session.items(f"list {leaf(path)}", "compute", path, "items", **query)

    async def everywhere(
        self, project: str, kind: str, **query: str
    ) -> tuple[list[Json], set[str]]:
        """Return all of one kind, and the zones and regions that did not answer."""
        doing, path = f"list the VMs of {project}", f"projects/{project}/aggregated/{kind}"
        query["returnPartialSuccess"] = "True"  # as gcloud sends it: discovery only recommends it
        try:
            pages = await self.session.pages(doing, "compute", path, **query)
        except CloudError as error:
            if status_of(error) != 404:
                raise
            said = f"Could not {doing}: there is no such project. Check its name."
            raise AuthError(said) from None
        found: list[Json] = []
        silent = {leaf(place) for page in pages for place in page.get("unreachables", ())}
        for page in pages:
            for place, scope in page.get("items", {}).items():
                found += scope.get(kind, ())
                if scope.get("warning", {}).get("code") == "UNREACHABLE":
                    silent.add(leaf(place))
        return found, silent

    async def operations(self, place: str, field: str, *values: str) -> list[Json]:
        """List those of a zone or a region, oldest first. Google promises to keep them an hour."""
        wanted = " OR ".join(f'({field}="{value}")' for value in values)
        try:
            found = await self.items(f"{place}/operations", filter=wanted)
        except AuthError:
            return []  # someone who may only list VMs is still shown them
        found = [op for op in found if op.get(field) in values]
        return sorted(found, key=lambda op: seconds(op["insertTime"]))

    async def history(self, resource: Json) -> list[Json]:
        """List the operations on this resource, and not those on an earlier one of its name."""
        place = path_of(resource["selfLink"]).rsplit("/", 2)[0]
        found = await self.operations(place, "targetLink", resource["selfLink"])
        return [op for op in found if op.get("targetId") in (None, resource["id"])]

    async def load(self) -> None:
        """Load Google's client. That can take longer than a `deadline` allows."""
        await self.session.load("compute")

    async def send(self, verb: str, path: str, by: float, **fields: Any) -> str | None:
        """Send a change by a deadline. Returns its operation, or None if a delete found nothing.

        Every try has the same request id, so Google carries it out once.
        """
        await self.load()
        request = _request(verb, path, {**fields, "request_id": str(uuid.uuid4())})
        doing = f"{_WORDS.get(verb, verb)} {leaf(path)}"
        failure = CloudUnavailable(f"Could not {doing}: Compute Engine is slow. Try again shortly.")
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if by - time.time() < _LEAST:
                break
            try:
                operation = await self.session.call(
                    lambda rest: rest.change(doing, "compute", *request, by - time.time())
                )
                return path_of(operation.self_link)
            except CloudUnavailable as error:
                failure = error
            except CloudError as error:
                if verb == "delete" and status_of(error) == 404:
                    return None
                raise
        raise failure

    async def finished(self, operation: str) -> bool:
        if (found := await self.get(operation)) is None:
            raise CloudError("Compute Engine no longer knows how the operation went.")
        if errors := found.get("error", {}).get("errors"):
            known = (e for e in map(explain, errors) if type(e) is not CloudError)
            raise next(known, explain(errors[0]))
        return bool(found["status"] == "DONE")

    async def carry_out(self, verb: str, path: str, by: float, **fields: Any) -> None:
        """Send a change that takes only seconds, and wait until it is done."""
        operation, backoff = await self.send(verb, path, by, **fields), Backoff(0.075, 1.0)
        try:
            async with asyncio.timeout(by - time.time()):
                while operation and not await self.finished(operation):
                    await backoff.wait()
        except TimeoutError:
            raise CloudUnavailable(
                f"Compute Engine is slow to change {leaf(path)}. Try again shortly."
            ) from None
