"""Stop a slice and start it again, where the cloud allows that."""

from tpudeck.cloud.polling import poll
from tpudeck.errors import Conflict
from tpudeck.model.slices import Slice
from tpudeck.runs import timeline
from tpudeck.services import Say, Services


def check(slice: Slice, on: bool) -> None:
    name = slice.ref.name
    if not slice.stoppable:
        raise Conflict(
            f"Google stops and starts only one-host slices that are neither spot nor queued, and"
            f" {name} is not one. Deleting it is what ends its bill."
        )
    if slice.state != (needed := "stopped" if on else "ready"):
        raise Conflict(f"{name} is {slice.state}, and must be {needed} for that.")


async def switch(services: Services, slice: Slice, on: bool, say: Say) -> None:
    check(slice, on)
    say(f"{'Starting' if on else 'Stopping'} {slice.ref.name}.")
    provider = services.providers.of_hosts(slice.ref)
    operation = await provider.switch(slice, on)
    await poll(lambda: provider.finished(operation))
    await services.inventory.get(slice.ref)  # for the ledger
    kind = "resumed" if on else "paused"
    text = f"The slice was {'started' if on else 'stopped'} on request"
    await timeline.note_for_slice(services, slice.ref, kind, text)
