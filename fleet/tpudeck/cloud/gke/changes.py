"""Requests that change a JobSet. Each names its uid, so that none can touch a namesake."""

from contextlib import suppress
from typing import Any

from tpudeck.cloud.gke import objects
from tpudeck.cloud.gke.client import Client, Forbidden, Refused
from tpudeck.cloud.gke.manifest import Manifest, with_last_applied
from tpudeck.errors import Conflict, Exists, InvalidInput
from tpudeck.model.slices import Slice

_TRIES = 5
_CONTROLLER = "jobset.sigs.k8s.io/jobset-controller"


def path_of(slice: Slice) -> str:
    assert slice.workload
    return objects.path(objects.JOBSET_API, "jobsets", slice.workload.namespace, slice.ref.name)


async def create(client: Client, manifest: Manifest, dry_run: bool = False) -> None:
    """Submit a JobSet. Even in a dry run the cluster checks it, and refuses unknown fields."""
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    cluster, query = client.context.cluster, {"fieldValidation": "Strict"}
    try:
        path = objects.path(objects.JOBSET_API, "jobsets", namespace)
        query |= {"dryRun": "All"} if dry_run else {}
        await client.send("POST", path, query, with_last_applied(manifest))
    except Refused as error:
        if error.code == 409:
            raise Exists(
                f"{cluster} has a workload called {name} already. Choose another name, or first"
                f" run: tpudeck workload delete --cluster {cluster} --workload {name}"
            ) from None
        if error.code == 404 and "namespace" not in str(error):
            raise Conflict(
                f"{cluster} lacks JobSet. `xpk cluster adapt` and Cluster Toolkit install it."
            ) from None
        if error.code in (400, 404, 422):
            raise InvalidInput(f"{error} Nothing was created.") from None
        raise


async def delete(client: Client, slice: Slice) -> bool:
    """Delete a JobSet, and return whether it was there. It is listed until its pods have gone."""
    options = {"preconditions": {"uid": slice.incarnation}, "propagationPolicy": "Foreground"}
    try:
        await client.send("DELETE", path_of(slice), body=options)
    except Refused as error:
        if error.code == 404:
            return False
        raise _replaced(slice) if error.code == 409 else error from None
    return True


async def stored(client: Client, slice: Slice) -> Manifest:
    found = await client.get(path_of(slice), dict[str, Any])
    if found is None:
        raise Conflict(f"{slice.ref.name} has been deleted. Nothing was changed.")
    if found["metadata"]["uid"] != slice.incarnation:
        raise _replaced(slice)
    return found


async def restart(client: Client, slice: Slice) -> int:
    """Count one more restart, on which the controller replaces every job. Returns the count.

    It keeps its place in the queue, and uses up none of its restarts, as deleting a pod would.
    """
    for _ in range(_TRIES):
        jobset = await stored(client, slice)
        status, spec = jobset.get("status") or {}, jobset["spec"]
        if status.get("terminalState") or spec.get("suspend"):  # the count would change nothing
            raise Conflict(f"{slice.ref.name} has just stopped, and was not restarted. Look again.")
        if (manager := spec.get("managedBy", _CONTROLLER)) != _CONTROLLER:
            raise Conflict(
                f"{slice.ref.name} is run by {manager}, which takes no request to restart."
                " `--recreate` deletes it and submits it again."
            )
        restarts = int(status.get("restarts", 0)) + 1
        version = {"resourceVersion": jobset["metadata"]["resourceVersion"]}
        try:
            patch = {"metadata": version, "status": {"restarts": restarts}}
            await client.send("PATCH", f"{path_of(slice)}/status", body=patch)
            return restarts
        except Forbidden as error:
            raise Conflict(f"{error} `--recreate` deletes it and submits it again.") from None
        except Refused as error:
            if error.code != 409:  # which means that the controller wrote to it just now
                raise
    raise Conflict(f"{slice.ref.name} keeps changing, and was not restarted. Try again.")


async def require_creatable(client: Client, manifest: Manifest) -> None:
    """Check a JobSet whose name is still taken. The cluster checks the name last."""
    with suppress(Exists):
        await create(client, manifest, dry_run=True)


def _replaced(slice: Slice) -> Conflict:
    return Conflict(
        f"{slice.ref.name} is no longer the workload that you chose: another has taken its name."
        " Nothing was changed. Look again before you decide."
    )
