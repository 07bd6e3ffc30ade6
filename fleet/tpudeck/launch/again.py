"""The specs with which an earlier launch is made again."""

from msgspec.structs import replace

from tpudeck.agents.watch import refresh
from tpudeck.errors import InvalidInput
from tpudeck.launch import inputs, names
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.slices import Slice
from tpudeck.run_state.changes import with_sighting
from tpudeck.services import Services


async def last_on(services: Services, slice: Slice) -> RunSpec:
    """Return what was last launched on a slice of this name, even an earlier one.

    The spec resumes that run, unless it succeeded. Only this machine's launches count: anyone
    else's record could name any folder here to be synced.
    """
    slice.require("ssh")
    for record in reversed(await services.runs.all()):
        ours = record.ref == slice.ref and record.launched_from == services.runs.id
        if ours and record.spec.command and not record.spec.debugging:
            if record.belongs_on(slice) and not record.ended:  # it may have just succeeded
                record, _ = await refresh(services, with_sighting(record, slice), lambda r: r)
            spec = await inputs.repeatable(services, record)
            return replace(spec, resume=None) if record.status.state == "succeeded" else spec
    name = slice.ref.name
    raise InvalidInput(f"Nothing has been run on {name} from here. Give a command to run.")


async def of_run(services: Services, name: str) -> RunSpec:
    """Return the spec that resumes this run as it was launched, with its stored code."""
    record = await names.find(services.runs, name)
    return replace(await inputs.repeatable(services, record), resume=name, sync=None)
