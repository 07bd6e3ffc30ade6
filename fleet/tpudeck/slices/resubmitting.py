"""Delete a workload and submit the same again."""

import json

from tpudeck.errors import CloudError, Conflict, TpudeckError
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.slices import deletion
from tpudeck.store.files import write_private
from tpudeck.workloads import memory
from tpudeck.workloads.clusters import cluster_of


async def resubmit(services: Services, slice: Slice, say: Say) -> Slice:
    """Its manifest is checked, and written to a file, before anything is deleted."""
    slice.require("recreate")
    client, name = (await cluster_of(services, slice)).client, slice.ref.name
    from tpudeck.cloud.gke import changes, credentials, manifest

    fresh = manifest.as_submitted(await changes.stored(client, slice))
    await changes.require_creatable(client, fresh)
    copy = services.settings.home / "workloads" / f"{name}-{slice.incarnation}.json"
    write_private(copy, json.dumps(fresh, indent=2).encode())
    by_hand = f"kubectl --context {client.context.name} create -f {copy}"
    say(f"If this is cut short, finish it with: {by_hand}")
    await credentials.tie(client, fresh, None)
    await deletion.down(services, slice, None, say)
    try:
        await changes.create(client, fresh)
    except TpudeckError as error:
        raise CloudError(f"{error} {name} was deleted. To submit it: {by_hand}") from None
    copy.unlink()
    if (made := await services.inventory.get(slice.ref)) is None:
        raise Conflict(f"{name} was submitted again, and someone has deleted it since.")
    await credentials.tie(client, fresh, made.incarnation)
    await memory.note_request(services, made, "requested", "Submitted again on request")
    return made
