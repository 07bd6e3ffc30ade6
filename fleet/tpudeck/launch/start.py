"""Start a run on a slice."""

from contextlib import AsyncExitStack

from tpudeck.launch import inputs
from tpudeck.launch.check import check
from tpudeck.launch.commit import commit
from tpudeck.launch.prepare import prepare
from tpudeck.launch.startup import check_the_bucket_is_reached, until_started
from tpudeck.model.progress import Say
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.services import Services


async def launch(
    services: Services, slice: Slice, spec: RunSpec, may_replace: bool, say: Say
) -> RunRecord:
    """Start a run, or with `spec.resume` continue one.

    Nothing that is running is disturbed until every worker has the agent and the code.
    On a slice that is still in the queue, the run is stored and nothing is waited for.
    """
    plan = await check(services, slice, spec, may_replace, say)
    async with AsyncExitStack() as held:
        record = await commit(services, plan, await prepare(services, plan, held, say), say)
    if not plan.is_queued:
        record = await inputs.pin(services, await until_started(services, record, say))
        await check_the_bucket_is_reached(services.runs, record, say)
    return record
