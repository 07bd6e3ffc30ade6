"""Put a new slice, of any type, in the place of one that has no run to start again."""

import secrets

from msgspec.structs import replace

from tpudeck.agents import orders
from tpudeck.cloud.providers import Providers
from tpudeck.errors import CloudError, Conflict, HostError
from tpudeck.limits import budget, budget_transfer
from tpudeck.model import hardware
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import LINEAGE_LABEL, ORDERS_KEY, Slice
from tpudeck.recovery import budget_from_ledger
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.services import Services
from tpudeck.slices import creation
from tpudeck.slices.access import SSH_PATIENCE


async def resized(providers: Providers, slice: Slice, accelerator: str) -> Slice:
    """Refuses a type that its zone does not offer, before anything is deleted."""
    slice.require("recreate")
    slice.require("resize")
    wanted = hardware.parse(accelerator).name
    if wanted == slice.accelerator:
        raise Conflict(f"{slice.ref.name} is a {wanted} already.")
    blueprint = await providers.of_hosts(slice.ref).redesign(slice, wanted)
    return replace(slice, accelerator=wanted, blueprint=blueprint)


async def replace_slice(
    services: Services, slice: Slice, record: RunRecord | None, say: Say
) -> None:
    """Delete the slice and create it as described. Its run ends, and its budget goes on."""
    if record and record.budget:
        await _with_its_budget(services, slice, record, say)
        return

    async def call_off() -> None:
        """Empty the slice's orders, or its new hosts would start the old run from them."""
        if record and record.bucket and (pointer := slice.metadata.get(ORDERS_KEY)):
            await services.runs.in_bucket(record.bucket, lambda blobs: blobs.write(pointer, b""))

    await creation.recreate(services, slice, record, say, once_deleted=call_off)


async def _with_its_budget(services: Services, slice: Slice, record: RunRecord, say: Say) -> None:
    budget.require_some_left(record)
    rates, lineage = await budget.rates(services, slice, say), slice.lineage or secrets.token_hex(8)
    slice, run = replace(slice, labels={**slice.labels, LINEAGE_LABEL: lineage}), record.id

    async def promise() -> None:
        gone = await budget_from_ledger.after_loss(services, await services.runs.get(run), None)
        await orders.publish(
            services.runs, await budget_transfer.promise(services.runs, gone, lineage, rates)
        )
        await KeeperProcess(services.settings).start(until_idle=True)  # in case this is cut short

    await creation.recreate(services, slice, record, say, once_deleted=promise)
    try:
        await budget_transfer.hand_over(services, record, SSH_PATIENCE)
    except (HostError, CloudError) as error:
        say(f"Warning: {error}")
    allowance = (await services.runs.get(run)).budget
    assert allowance
    say(
        f"Its budget of ${allowance.budget:,.2f} goes on, at ${rates[slice.ref.zone]:,.2f} an hour,"
        f" with ${max(allowance.budget - allowance.spent, 0):,.2f} left."
    )
    if allowance.owed_to and not record.bucket:
        say("The new hosts get it from the keeper when they answer, if this machine is awake.")
