"""Stop a slice and start it again, where the cloud allows that."""

from tpudeck.agents import bootstrap, events
from tpudeck.agents.delivery import deliver
from tpudeck.cloud.polling import poll
from tpudeck.model.progress import Say
from tpudeck.model.slices import Slice
from tpudeck.run_state import requests
from tpudeck.services import Services
from tpudeck.slices.access import SSH_PATIENCE


async def switch(services: Services, slice: Slice, on: bool, say: Say) -> None:
    slice.require_switchable(on)
    say(f"{'Starting' if on else 'Stopping'} {slice.ref.name}.")
    provider = services.providers.of_hosts(slice.ref)
    await provider.warm_up()
    operation = await provider.switch(slice, on)
    await poll(lambda: provider.finished(operation))
    seen = await services.inventory.get(slice.ref)  # for the ledger too
    kind = "resumed" if on else "paused"
    text = f"The slice was {'started' if on else 'stopped'} on request"
    await events.note_for_slice(services, slice.ref, kind, text)
    if seen and slice.revivable:
        await _call_off_ended_run(services, seen, say)


async def _call_off_ended_run(services: Services, slice: Slice, say: Say) -> None:
    """Tell its agent that the run has ended. It was off then, and would start the run again."""
    record = await services.runs.on(slice)
    if record and record.ended and record.status.state != "succeeded":
        record = await services.runs.update(record.id, lambda r: requests.stay_ended(r, slice))
        await bootstrap.publish(services.runs, record)
        if services.runs.can_ssh(record):
            await deliver(services, record, range(slice.hosts), SSH_PATIENCE)
        say(f"Its run stays ended. `tpudeck restart {slice.ref.name}` starts it again.")
