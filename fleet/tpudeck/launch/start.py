"""Start a run on a slice."""

import os
import secrets
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from tpudeck import clock
from tpudeck.agents import credentials, events, orders
from tpudeck.agents.delivery import SliceLost, deliver, unless_lost
from tpudeck.agents.limit_terms import guard_for
from tpudeck.code import environment, packing
from tpudeck.concurrency import to_the_end
from tpudeck.errors import Conflict, HostError, InvalidInput, TpudeckError
from tpudeck.launch import inputs, names, replacing
from tpudeck.launch.prepare import Preparation
from tpudeck.launch.startup import check_the_bucket_is_reached, until_started
from tpudeck.limits import budget, disks, permission, regions
from tpudeck.model import gpus
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunRecord, RunSpec
from tpudeck.model.slices import BUCKET_KEY, STORE_LABEL, Slice
from tpudeck.recovery import heartbeat
from tpudeck.recovery.keeper_process import KeeperProcess
from tpudeck.services import Services
from tpudeck.slices import creation
from tpudeck_agent.protocol.wire import Guard, Status, incarnation_of


async def launch(
    services: Services,
    slice: Slice,
    spec: RunSpec,
    may_replace: bool,
    say: Say,
    repeats: RunRecord | None = None,
) -> RunRecord:
    """Start a run, or with `spec.resume` continue one. `repeats` lends a new one its stored code.

    Nothing that is running is disturbed until every worker has the agent and the code.
    On a slice that is still in the queue, the run is stored and nothing is waited for.
    """
    slice.require("ssh")
    waits = slice.state in ("queued", "creating") and slice.queued_resource is not None
    if not waits or spec.attach:
        require_ready(slice)
    minded = bool(spec.command) if spec.attach else slice.lineage is not None
    recovers = slice.pricing == "spot" and minded if spec.recover is None else spec.recover
    if spec.recover or (spec.attach and recovers):
        slice.require("recreate")
    earlier = await names.find(services, spec.resume, slice) if spec.resume else repeats
    if earlier and spec.resume:
        spec = await inputs.inherit(services, spec, earlier)
    spec.check()
    environment.check(spec)
    previous = await services.runs.on(slice)
    if previous and not previous.ended and previous.belongs_on(slice):
        if previous.spec.only_watches or (spec.attach and previous.watching):
            may_replace = True  # nothing is stopped by that
        elif not may_replace:
            await replacing.refuse_unless_ended(services, previous)
    bucket = await _bucket_for(services, slice, spec)
    await names.check(services, spec, slice)
    await services.secrets.require(spec.secret_variables.values())
    granted = await services.secrets.granted(spec.secret_variables.values(), slice)
    await regions.check(slice, spec, bucket, say)
    allowance = await budget.allow(services, slice, spec, previous, say)
    spec = _collecting(spec, bucket)
    if spec.sync is not None:
        spec = replace(spec, sync=str(packing.check_folder(spec.sync)))
    brought = await inputs.gather(services, slice, spec, bucket, earlier)
    chips = "gpu" if gpus.is_meant(slice.accelerator) else "tpu"
    if installs := environment.describe(spec, brought.environment, chips):
        say(installs)
    if spec.sync is None and earlier and inputs.has_code(earlier):
        if spec.resume:
            say(f"{earlier.name} keeps its stored code. --sync DIR would send other code.")
        if earlier.launched_from == services.runs.id:  # for a later launch with no command
            spec = replace(spec, sync=earlier.spec.sync)
    public, stored_credentials = await credentials.store(services, slice, spec, bucket, say)

    async with AsyncExitStack() as held:
        found: list[Status] = []
        if not waits:
            hosts = Preparation(services, slice, spec, bucket, previous, may_replace, recovers, say)
            slice, found = await hosts.make_ready(held, brought.code)
        allowance = await budget.take_over(services, slice, spec, previous, found, allowance, say)
        public = replace(public, budget=allowance.budget if allowance else None)
        await _check_guards(
            services, slice, public, guard_for(slice, public, allowance), found, say
        )
        # Last of all under a live run, since new labels make another store's keeper let go of it.
        if not spec.only_watches and (waits or replacing.any_live(found)):
            slice = await creation.fit(services, slice, bucket, may_replace, say)
        async with (
            names.reserved(services, spec, slice, bucket),
            services.runs.acting_on(slice.ref),
        ):
            replaces = await replacing.displace(services, slice, found, may_replace)
            peers = incarnation_of(tuple(endpoint.internal for endpoint in slice.endpoints))
            notify = filter(None, (*spec.notify, services.settings.notify))
            record = RunRecord(
                id=secrets.token_hex(8),
                name=names.choose(spec, slice),
                created=max([clock.now(), *(r.created + 0.001 for r in (previous, earlier) if r)]),
                spec=replace(public, skip_setup=False, rerun_setup=False),
                slice=slice,
                key=secrets.token_hex(32),
                recover=recovers,
                code=brought.code,
                replaces=replaces,
                notify=tuple(dict.fromkeys(notify)),
                owner=services.settings.owner,
                launched_from=services.runs.id,
                bucket=bucket,
                store_label=slice.labels.get(STORE_LABEL),
                attached_to=(slice.incarnation, peers) if spec.attach else None,
                allowance=allowance,
                environment=brought.environment,
                setup_key=brought.setup_key,
                setup_skipped_on=tuple(each.disk for each in found) if spec.skip_setup else (),
                credentials=stored_credentials,
                granted=granted,
                peers=slice.swappable_peers,
                first_launch=earlier.run_id if earlier and spec.resume else "",
            )
            await to_the_end(_store(services, record))
        if spec.resume:
            say(f"Continuing the run {record.name}.")
        elif not spec.only_watches:
            say(f"The new run is called {record.name}. --resume {record.name} continues it.")
        with suppress(SliceLost):  # the run is recorded, so the wait below tells what comes of it
            await unless_lost(services, slice, _tell_the_workers(services, record))
    if not waits:
        record = await inputs.pin(services, await until_started(services, record, say))
        await check_the_bucket_is_reached(services, record, say)
    return record


async def _bucket_for(services: Services, slice: Slice, spec: RunSpec) -> str | None:
    """The one that was named, or else the slice's if it is the user's own. It is checked."""
    named, its = spec.bucket or services.settings.bucket, slice.metadata.get(BUCKET_KEY)
    named = named or (its if its and services.runs.was_named(its) else None)
    if not named or spec.only_watches:
        return None
    await orders.check_bucket(services, bucket := parse_bucket(named).url)
    await heartbeat.refuse_outdated_deployment(services, bucket)
    return bucket


async def _store(services: Services, record: RunRecord) -> None:
    """All or nothing, even at a Ctrl-C: a run that is recorded has a keeper to see it started."""
    await services.runs.add(record)
    spec = record.spec
    kind = "attached" if spec.attach else "launched"
    text = kind.capitalize()
    if spec.command:
        text = f"{'Resumed' if spec.resume else text} {record.name}: {spec.command[:200]}"
    await events.note(services, record, kind, text)
    await _publish(services, record)


async def _check_guards(
    services: Services,
    slice: Slice,
    spec: RunSpec,
    guard: Guard | None,
    found: list[Status],
    say: Say,
) -> None:
    if any(answer.report and answer.report.standing.leaving for answer in found):
        name = slice.ref.name
        raise Conflict(f"{name} is deleting itself, as its last run asked. Use `tpudeck up` again.")
    if guard and guard.deletes and found:
        await permission.check(services, slice, guard, say)
    doomed = slice.pricing == "spot" or (guard is not None and guard.deletes)
    if doomed and (path := disks.on_the_boot_disk(spec)):
        say(
            f"Warning: {path} is on each host's own disk, which is lost with the slice. Keep"
            " checkpoints in a bucket."
        )


def _collecting(spec: RunSpec, bucket: str | None) -> RunSpec:
    """The keeper stands in another folder than the user does."""
    if bucket or not spec.collect:
        return spec
    folder = Path(spec.collect_to or ".").expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InvalidInput(f"Files cannot be written in {folder}. Give another --collect-to.")
    return replace(spec, collect_to=str(folder))


async def ensure_keeper(services: Services, record: RunRecord) -> None:
    """Even without recovery, a keeper is what copies the logs off a slice that has no bucket."""
    keeper = KeeperProcess(services.settings)
    if record.bucket and not keeper.is_outdated():
        if await heartbeat.is_deployed(services, record.bucket):
            return
        if not services.runs.is_own(record.bucket):
            return  # it is for its owner's keeper
    await keeper.start(until_idle=True)


async def hand_over(services: Services, record: RunRecord) -> None:
    """Tell every worker what the record now says, and see that a keeper serves it."""
    try:
        await _publish(services, record)
    except TpudeckError:
        if record.stopped:  # which needs no keeper, and none can start on a full disk
            await _tell_the_workers(services, record)
        raise
    await _tell_the_workers(services, record)


async def _publish(services: Services, record: RunRecord) -> None:
    await orders.publish(services, record)
    if not record.ended:
        await ensure_keeper(services, record)


async def _tell_the_workers(services: Services, record: RunRecord) -> None:
    if record.slice.state != "ready" or not services.runs.can_ssh(record):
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
