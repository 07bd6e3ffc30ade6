"""Start a run on a slice."""

import os
import secrets
import time
from pathlib import Path

from msgspec.structs import replace

from tpudeck import environment
from tpudeck.errors import Conflict, HostError, InvalidInput
from tpudeck.guards import budget, disks, permission, regions
from tpudeck.guards.terms import guard_for
from tpudeck.keeper import heartbeat
from tpudeck.keeper.process import KeeperProcess
from tpudeck.logs.copying import catch_up
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.runs import RunRecord, RunSpec
from tpudeck.model.slices import BUCKET_KEY, STORE_LABEL, Slice
from tpudeck.project.secrets import Secrets
from tpudeck.runs import code, displacing, orders, provisions, timeline
from tpudeck.runs.delivery import deliver, equip
from tpudeck.runs.startup import check_the_bucket_is_reached, until_started
from tpudeck.services import Say, Services
from tpudeck.slices import creation
from tpudeck.slices.access import SSH_PATIENCE
from tpudeck.tasks import to_the_end
from tpudeck_agent.wire import Guard, Status, incarnation_of


async def launch(
    services: Services, slice: Slice, spec: RunSpec, may_replace: bool, say: Say
) -> RunRecord:
    """Nothing that is running is disturbed until every worker has the agent and the code.

    On a slice that is still in the queue, the run is stored and nothing is waited for.
    """
    environment.check(spec)
    slice.require("ssh")
    waits = slice.state in ("queued", "creating") and slice.queued_resource is not None
    if not waits or spec.attach:
        require_ready(slice)
    if spec.recover or (
        spec.attach and spec.command and spec.recover is None and slice.pricing == "spot"
    ):
        slice.require("recreate")
    previous = (await services.runs.latest()).get(slice.ref)
    if previous and not previous.ended and previous.belongs_on(slice):
        if previous.spec.only_watches or (spec.attach and previous.watching):
            may_replace = True  # nothing is stopped by that
        elif not may_replace:
            await displacing.refuse_unless_ended(services, previous)
    named = spec.bucket or services.settings.bucket
    own = slice.metadata.get(BUCKET_KEY) if not named else None
    named = named or (own if own in services.runs.own_buckets() else None)
    bucket = parse_bucket(named).url if named and not spec.only_watches else None
    if bucket:
        await orders.check_bucket(services, bucket)
    await Secrets(services).require(spec.secret_variables.values())
    await regions.check(slice, spec, bucket, say)
    allowance = await budget.allow(services, slice, spec, previous, say)
    spec = _collecting(spec, bucket)
    if spec.sync is not None:
        spec = replace(spec, sync=str(code.check_folder(spec.sync)))
    digest, plan, setup_key = await provisions.gather(services, spec, bucket)

    claimed = slice.labels.get(STORE_LABEL) not in (None, orders.store_label(services, bucket))
    if theirs := spec.attach or (claimed and not waits):
        await displacing.check_with_its_workers(services, slice, spec, may_replace, say)
        # Before the labels change, so that a refusal leaves the run with its own keeper.
        found = await equip(services, slice, None, SSH_PATIENCE)
        allowance = await budget.take_over(services, slice, spec, previous, found, allowance, say)
    if not spec.only_watches:
        slice = await creation.fit(services, slice, bucket, may_replace, say)
    found = []
    if not waits:
        say(f"Sending the agent{' and the code' * bool(digest)} to {count_workers(slice)}.")
        found = await equip(services, slice, digest, SSH_PATIENCE, say)
        if previous and previous.slice.incarnation == slice.incarnation:
            await catch_up(services, previous, logs=False)
    if not theirs:
        allowance = await budget.take_over(services, slice, spec, previous, found, allowance, say)
    spec = replace(spec, budget=allowance.budget if allowance else None)
    guard = guard_for(slice, spec, allowance)
    await _check_guards(services, slice, guard, found, say)
    doomed = slice.pricing == "spot" or (guard is not None and guard.deletes)
    if doomed and (path := disks.on_the_boot_disk(spec)):
        say(
            f"Warning: {path} is on each host's own disk, which is lost with the slice. Keep"
            " checkpoints in a bucket."
        )
    async with services.runs.acting_on(slice.ref):
        held = await displacing.displace(services, slice, found, may_replace)
        minded = bool(spec.command) if spec.attach else slice.lineage is not None
        ours = slice.pricing == "spot" and minded
        hosts = incarnation_of(tuple(endpoint.internal for endpoint in slice.endpoints))
        record = RunRecord(
            id=secrets.token_hex(8),
            name=spec.name or slice.ref.name,
            created=max(time.time(), previous.created + 0.001 if previous else 0),
            spec=replace(spec, rerun_setup=False),
            slice=slice,
            key=secrets.token_hex(32),
            recover=ours if spec.recover is None else spec.recover,
            code=digest,
            replaces=held,
            notify=tuple(dict.fromkeys(filter(None, (*spec.notify, services.settings.notify)))),
            owner=services.settings.owner,
            launched_from=services.runs.id,
            bucket=bucket,
            store_label=slice.labels.get(STORE_LABEL),
            attached_to=(slice.incarnation, hosts) if spec.attach else None,
            allowance=allowance,
            environment=plan,
            setup_key=setup_key,
            peers=slice.swappable_peers,
        )
        await to_the_end(_store(services, record))
    await _tell_the_workers(services, record)
    if not waits:
        record = await provisions.pin(services, await until_started(services, record, say))
        await check_the_bucket_is_reached(services, record, say)
    return record


async def _store(services: Services, record: RunRecord) -> None:
    """All or nothing, even at a Ctrl-C: a run that is recorded has a keeper to see it started."""
    await services.runs.add(record)
    kind, command = "attached" if record.spec.attach else "launched", record.spec.command[:200]
    await timeline.note(services, record, kind, kind.capitalize() + f": {command}" * bool(command))
    await _publish(services, record)


async def _check_guards(
    services: Services, slice: Slice, guard: Guard | None, found: list[Status], say: Say
) -> None:
    if any(answer.report and answer.report.standing.leaving for answer in found):
        name = slice.ref.name
        raise Conflict(f"{name} is deleting itself, as its last run asked. Use `tpudeck up` again.")
    if guard and guard.deletes and found:
        await permission.check(services, slice, guard, say)


def _collecting(spec: RunSpec, bucket: str | None) -> RunSpec:
    """The keeper stands in another folder than the user does."""
    if bucket or not spec.collect:
        return spec
    folder = Path(spec.collect_to or ".").expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InvalidInput(f"Files cannot be written in {folder}. Give another --collect-to.")
    return replace(spec, collect_to=str(folder))


async def see_it_is_kept(services: Services, record: RunRecord) -> None:
    """Even without recovery, a keeper is what copies the logs off a slice that has no bucket."""
    if record.bucket:
        if await heartbeat.is_deployed(services, record.bucket):
            return
        if not services.runs.is_own(record.bucket):
            return  # it is for its owner's keeper
    await KeeperProcess(services.settings).start(until_idle=True)


async def hand_over(services: Services, record: RunRecord) -> None:
    """Tell every worker what the record now says, and see that a keeper serves it."""
    await _publish(services, record)
    await _tell_the_workers(services, record)


async def _publish(services: Services, record: RunRecord) -> None:
    await orders.publish(services, record)
    if not record.ended:
        await see_it_is_kept(services, record)


async def _tell_the_workers(services: Services, record: RunRecord) -> None:
    if record.slice.state != "ready" or not services.is_direct(record):
        return
    try:
        await deliver(services, record, range(len(record.slice.endpoints)), patience=15)
    except HostError as error:
        if record.ended:  # and so no keeper delivers anything
            raise HostError(
                f"{error}\nNot every worker has the request. Repeat this command."
            ) from error
        raise HostError(
            f"{error}\nThe request is recorded: a keeper passes it on when the worker answers,"
            " and so does repeating this command."
        ) from error


def require_ready(slice: Slice) -> None:
    name = slice.ref.name
    slice.require("ssh")
    if slice.state in ("preempted", "failed"):
        raise Conflict(f"{name} is {slice.state}. `tpudeck restart {name} --recreate` replaces it.")
    if slice.state != "ready" or not slice.endpoints:
        raise Conflict(f"{name} is {slice.state}. Try again when `tpudeck list` shows it ready.")


def count_workers(slice: Slice) -> str:
    return f"{slice.hosts} worker{'s' * (slice.hosts != 1)}"
