"""The Kubernetes Secret that holds a workload's credentials, so that its JobSet does not."""

import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from tpudeck.cloud.gke import objects
from tpudeck.cloud.gke.client import Client, Forbidden, Refused
from tpudeck.cloud.gke.manifest import Manifest
from tpudeck.errors import AuthError, CloudError, Conflict, InvalidInput


@asynccontextmanager
async def stored_for(
    client: Client, jobset: Manifest, values: Mapping[str, str], dry_run: bool = False
) -> AsyncIterator[None]:
    """Create the Secret before the JobSet is submitted, and delete it if that is refused."""
    if not values:
        yield
        return
    name, namespace = _name(jobset), jobset["metadata"]["namespace"]
    about = {"name": name, "labels": {objects.MANAGED_BY: "tpudeck"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": about, "stringData": values}
    query = {"dryRun": "All"} if dry_run else None
    try:
        await client.send("POST", objects.path("v1", "secrets", namespace), query, secret)
    except Forbidden as error:
        raise AuthError(
            f"{', '.join(values)} must go in a Secret, since everyone can read a JobSet. {error}"
            " Nothing was submitted. Ask for the right to create secrets, or have the pods'"
            " --service-account read the value from Secret Manager."
        ) from None
    try:
        yield
    except (Conflict, InvalidInput, Refused):  # after any other error, the JobSet may exist
        with suppress(CloudError):
            await client.send("DELETE", objects.path("v1", "secrets", namespace, name))
        raise


async def tie(client: Client, jobset: Manifest, uid: str | None) -> None:
    """Have the cluster delete the Secret with the JobSet of that uid. With None, it stays."""
    if name := _name(jobset):
        about = jobset["metadata"]
        owner = {key: jobset[key] for key in ("apiVersion", "kind")}
        owners = [owner | {"name": about["name"], "uid": uid}] if uid else None
        path = objects.path("v1", "secrets", about["namespace"], name)
        await client.send("PATCH", path, body={"metadata": {"ownerReferences": owners}})


async def values_in(client: Client, namespace: str, name: str) -> list[str]:
    """Return a Secret's values, or none if it is gone or this user may not read it."""
    data = {}
    with suppress(Forbidden):
        found = await client.get(objects.path("v1", "secrets", namespace, name), dict[str, Any])
        data = (found or {}).get("data", {})
    return [base64.b64decode(value).decode(errors="replace") for value in data.values()]


def _name(jobset: Manifest) -> str | None:
    name: str | None = jobset["metadata"].get("annotations", {}).get(objects.CREDENTIALS)
    return name
