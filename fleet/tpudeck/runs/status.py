"""What the agents' answers mean for a run. Pure functions."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping
from decimal import Decimal

from msgspec.structs import replace

from tpudeck import environment
from tpudeck.cloud.endpoints import endpoint, storage_endpoint
from tpudeck.errors import HostError
from tpudeck.guards.placing import own_folder
from tpudeck.guards.terms import guard_for
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.runs import RESUME_FLAG, RunRecord, RunState, RunStatus
from tpudeck.model.slices import ORDERS_KEY, Slice
from tpudeck.model.views import UNFINISHED_DOWN, RunView, Why
from tpudeck_agent import worries
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.judgement import PREEMPTED
from tpudeck_agent.wire import (
    ENDED,
    Adoption,
    Assignment,
    Depot,
    Failure,
    Resume,
    Status,
)

_TREND_POINTS = 16

Answers = Mapping[int, Status | HostError]


def assignment(record: RunRecord, worker: int) -> Assignment:
    """A worker that has the run already heeds only `epoch` and `stopped`."""
    orders = record.slice.metadata.get(ORDERS_KEY, "")
    return Assignment(
        run_id=record.id,
        name=record.name,
        incarnation="",
        worker=worker,
        peers=(),
        key=record.key,
        command=record.spec.command,
        setup=environment.setup_script(record.spec, record.environment),
        env=record.spec.env,
        code=record.code,
        first_attempt=record.status.attempt + 1,
        past=dataclasses.replace(record.status.past, step=record.status.step),
        retries=record.spec.retries,
        hang_timeout=record.spec.hang_timeout,
        join_timeout=record.spec.join_timeout,
        step_pattern=record.spec.step_pattern,
        notify=record.notify,
        depot=Depot(storage_endpoint(), *parse_bucket(record.bucket), orders)
        if record.bucket
        else None,
        epoch=record.epoch,
        stopped=record.stopped,
        replaces=record.replaces,
        adoption=Adoption(record.attached_to[1], record.spec.log_files)
        if record.attached_to and record.watching
        else None,
        guard=guard_for(record.slice, record.spec, record.allowance, record.spent(time.time())),
        setup_key=record.setup_key,
        secrets={
            variable: f"{endpoint('secretmanager')}/projects/{record.ref.project}/secrets/{name}"
            for variable, name in record.spec.secret_variables.items()
        },
        resume=Resume(record.spec.resume_flag or RESUME_FLAG, folder, storage_endpoint())
        if (folder := record.spec.checkpoints)
        else None,
        slices=record.slice.count,
    ).placed(worker, record.slice.peers)


def on_the_run(record: RunRecord, answers: Answers) -> list[Status]:
    return [a for a in answers.values() if isinstance(a, Status) and a.run_id == record.id]


def is_busy(answer: Status | HostError) -> bool:
    return isinstance(answer, Status) and answer.report is not None and answer.report.busy


def is_informed(record: RunRecord, answer: Status | HostError) -> bool:
    """Whether this worker has the run, and the latest that was asked of it."""
    if not isinstance(answer, Status) or answer.run_id != record.id or answer.report is None:
        return False
    return (answer.report.epoch, answer.report.stopped) >= (record.epoch, record.stopped)


def with_state(record: RunRecord, state: RunState, reason: str) -> RunRecord:
    return replace(record, status=replace(record.status, state=state, reason=reason))


def having_spent(record: RunRecord, spent: float, now: float) -> RunRecord:
    if record.allowance is None or spent <= record.allowance.spent:
        return record
    return replace(record, allowance=replace(record.allowance, spent=spent, at=now))


def observed(record: RunRecord, incarnation: str, answers: Answers, now: float) -> RunRecord:
    """The record, brought up to date with what this incarnation's agents say."""
    if incarnation != record.slice.incarnation:
        return record
    if isinstance(leader := answers.get(0), Status) and leader.disk != record.status.disk:
        record = replace(record, status=replace(record.status, disk=leader.disk, serial=0))
    ours = on_the_run(record, answers)
    if not ours:
        known = (None, *record.replaces)
        displaced = any(isinstance(a, Status) and a.run_id not in known for a in answers.values())
        if displaced and not record.ended:
            return with_state(record, "stopped", "another run replaced it")
        return record
    if readings := [answer.spent for answer in ours if answer.spent is not None]:
        record = having_spent(record, max(readings), now)
    order = max((a.order for a in ours if a.order), key=lambda o: o.serial, default=None)
    if order is None or order.serial < record.status.serial:
        return record
    status = replace(record.status, attempt=order.attempt, serial=order.serial, seen=now)
    read = [a.report.progress for a in ours if a.report]
    if stepping := [p for p in read if p.attempt == order.attempt and p.step is not None]:
        at = max(stepping, key=lambda progress: progress.step or 0)
        status = replace(status, step=at.step, loss=at.loss, throughput=at.throughput, unit=at.unit)
        status = replace(status, total_steps=at.total or status.total_steps)
        status = replace(status, trend=_with_point(status.trend, at.step or 0, at.loss))
        status = replace(status, pace=_pace(record.status, status))
    else:
        status = replace(
            status, throughput=None, pace=None
        )  # the last step stands; its pace does not
    outlook = next((answer.outlook for answer in ours if answer.outlook), None)
    if outlook:
        status = replace(status, past=outlook.past)
    outdated = record.slice.state != "ready" and order.phase not in ENDED
    if record.recovery or outdated or order.epoch < record.epoch:
        return replace(record, status=status)
    if outlook:
        status = replace(status, failure=outlook.failure or status.failure, worry=outlook.worry)
    elif leader_is_away(record, answers):
        status = replace(status, worry=worries.missing([0]))
    if not record.ended:
        state: RunState = "restarting" if order.phase == "draining" else order.phase
        status = replace(status, state=state, reason=order.reason)
    return replace(record, status=status)


def _with_point(
    trend: tuple[tuple[int, float], ...], step: int, loss: float | None
) -> tuple[tuple[int, float], ...]:
    """Steps that are done again replace their points. The most crowded point makes room."""
    if loss is None or not math.isfinite(loss):
        return trend
    points = [*(point for point in trend if point[0] < step), (step, loss)]
    if len(points) > _TREND_POINTS:
        del points[
            min(range(1, _TREND_POINTS), key=lambda at: points[at + 1][0] - points[at - 1][0])
        ]
    return tuple(points)


def _pace(before: RunStatus, now: RunStatus) -> float | None:
    gained, took = (now.step or 0) - (before.step or 0), now.seen - before.seen
    measurable = before.attempt == now.attempt and before.step is not None and took >= 1
    return gained / took if measurable and gained > 0 else before.pace


def leader_is_away(record: RunRecord, answers: Answers) -> bool:
    """Neither we nor the other workers can reach it."""
    ours = on_the_run(record, answers)
    lost = isinstance(answers.get(0), HostError)
    return lost and bool(ours) and all(answer.link_trouble for answer in ours)


def preempted(record: RunRecord) -> RunRecord:
    failure = Failure(PREEMPTED, record.status.attempt, record.status.serial)
    return replace(record, status=replace(record.status, failure=failure, worry=None))


def to_why(verdict: Verdict, attempt: int | None = None, ongoing: bool = False) -> Why:
    return Why(**vars(verdict), attempt=attempt, ongoing=ongoing)


def run_view(record: RunRecord, slice: Slice) -> RunView:
    if not record.ended and not record.recovery:  # the keeper may not have looked yet
        if slice.state == "preempted":
            over: RunState = "stopped" if record.stopped else "failed"
            state = "recovering" if record.recoverable else over
            record = with_state(preempted(record), state, "the slice was preempted")
        elif slice.state != "ready":
            record = with_state(record, "waiting", f"the slice is {slice.state}")
        elif record.deleting:
            record = with_state(record, record.status.state, UNFINISHED_DOWN)
    status = record.status
    if record.keeper_error and status.state == "recovering":
        status = replace(status, reason=f"the keeper is held up. {record.keeper_error}")
    worry = None if record.ended or record.recovery else status.worry
    why = to_why(status.failure.verdict, status.failure.attempt) if status.failure else None
    if worry:
        why = to_why(worry, status.attempt, ongoing=True)
    return RunView(
        id=record.id,
        name=record.name,
        state=status.state,
        attempt=status.attempt,
        step=status.step,
        loss=status.loss,
        reason=status.reason,
        command=record.spec.command,
        recover=record.recover,
        recoveries=record.recoveries,
        seen=status.seen,
        throughput=status.throughput,
        unit=status.unit,
        saved=status.past.saved,
        stalled=worry is not None and worry.kind == "hang",
        nan=(why is not None and why.kind == "nan" and why.attempt == status.attempt)
        or not math.isfinite(status.loss or 0),
        why=why,
        owner=record.owner,
        bucket=record.bucket,
        total_steps=status.total_steps,
        attached=record.watching,
        losses=tuple(loss for _, loss in status.trend),
        pace=status.pace,
        budget=_dollars(record.allowance.budget if record.allowance else None),
        spent=_dollars(record.spent(time.time())),
        teardown=record.spec.teardown,
        idle_timeout=record.spec.idle_timeout,
        collected_in=_collected_in(record) if record.spec.collect else None,
    )


def _dollars(amount: float | None) -> Decimal | None:
    return None if amount is None else Decimal(str(round(amount, 6)))


def _collected_in(record: RunRecord) -> str | None:
    if record.bucket:
        return f"{record.bucket}/files/{record.id}"
    aside = own_folder(record)  # the one look at a disk: only a clash makes this folder
    return str(aside) if record.ended and os.path.isdir(aside) else record.spec.collect_to
