"""Name the cause of a failed job, and end the run or go on. Pure functions."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tpudeck_agent import diagnosis
from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang import retry_policy, warnings
from tpudeck_agent.gang.plan import ABSENT_AFTER, CRASH_GRACE, Plan, Roll, Trouble
from tpudeck_agent.protocol.exits import describe_exit, describe_seconds
from tpudeck_agent.protocol.wire import Assignment, Exit, Failure, Report

LONG_ATTEMPT = 3600.0  # for a keeper, it stands for progress where no step can be read


def headline(verdict: Verdict) -> str:
    where = "" if verdict.worker is None else f" on worker {verdict.worker}"
    return f"{verdict.kind}{where}: {verdict.summary}"


def sentence(run: Assignment, plan: Plan, trouble: Trouble, roll: Roll) -> Plan:
    exits = {r.worker: r.exit for r in roll.current if r.job == trouble.job and r.exit}
    if trouble.sign == "exit" and run.watches(plan.order.attempt):
        return _take_over(run, plan, trouble, exits, roll)
    verdict = retry_policy.doubted(plan, trouble, _verdict(plan, trouble, exits, roll), roll)
    if retry_policy.is_past_the_end(trouble, roll) and verdict.kind != "nan":
        verdict = replace(verdict, summary=f"After its last step: {verdict.summary}")
    plan = replace(retry_policy.counted(plan, trouble, roll), trouble=None)
    limited = retry_policy.limited(run, plan, trouble, verdict, roll)
    plan = _blame(plan, limited)
    if run.replaceable and _needing_new_hosts(plan):  # until `out_of_patience` ends the wait
        return replace(plan, pause=roll.elapsed + 2 * run.join_timeout)
    if limited.action == "stop" or limited is not verdict:
        return plan.then("failed", headline(limited))
    # The same order stands, so that nobody has to confirm again that it has stopped.
    pause = retry_policy.pause(plan, trouble)
    return replace(plan, pause=pause and roll.elapsed + pause)


def _needing_new_hosts(plan: Plan) -> Verdict | None:
    failure, order = plan.outlook.failure, plan.order
    needs = failure and failure.needs_new_hosts(order.attempt, order.serial)
    return failure.verdict if failure and needs else None


def _take_over(
    run: Assignment, plan: Plan, trouble: Trouble, exits: dict[int, Exit], roll: Roll
) -> Plan:
    """The exit status of someone else's process cannot be had, so only its log can clear it."""
    plan = replace(plan, trouble=None)
    first = exits.get(trouble.worker or 0)
    if not (run.command and first and first.code == 0 and not first.interrupted):
        # It was the watcher itself that went. The next one sees whether the process did too.
        return replace(plan, pause=roll.elapsed + 1)
    plan = replace(plan, taken_over=True)
    if any(exit.testimony.succeeded for exit in exits.values()):
        return finished(plan, roll)
    verdict = diagnosis.conclude({worker: exit.testimony for worker, exit in exits.items()})
    if verdict.kind in ("none", "unknown") and not verdict.evidence:
        verdict = Verdict("unknown", trouble.worker, "The watched process ended", (), "none", "")
    return _blame(plan, replace(verdict, action="restart", advice="Nothing: tpudeck takes over."))


def _blame(plan: Plan, verdict: Verdict) -> Plan:
    failure = Failure(verdict, plan.order.attempt, plan.order.serial)
    return replace(plan, outlook=replace(plan.outlook, failure=failure))


def _verdict(plan: Plan, trouble: Trouble, exits: dict[int, Exit], roll: Roll) -> Verdict:
    if trouble.sign == "started_over":
        return _started_over(plan, trouble, roll)
    verdict = diagnosis.conclude({worker: exit.testimony for worker, exit in exits.items()})
    if trouble.sign == "hang":
        fatal = any(exit.testimony.standing == "cause" for exit in exits.values())
        if not fatal or verdict.kind == "nan":
            return _hang(trouble, exits, roll)
        # The error may have been a side program's, which the trainer outlived.
        return replace(verdict, action="restart") if verdict.kind == "user_error" else verdict
    assert trouble.worker is not None
    first = exits.get(trouble.worker, Exit(None))
    if trouble.sign == "exit" and first.code is None and first.testimony.standing != "cause":
        summary = "Its host or its runner died without warning"
        return Verdict(
            "peer_lost", trouble.worker, summary, (), "restart", "Nothing, if it is rare."
        )
    if verdict.kind == "none":
        summary = f"It {describe_exit(first.code)} without finishing"
        verdict = Verdict("unknown", trouble.worker, summary, (), "restart", "Read its log.")
    if trouble.sign == "setup" and first.code is not None and not first.interrupted:
        verdict = replace(verdict, summary=f"Setup: {verdict.summary}")
        # One that has worked before, as in a recovery, has probably met a passing fault.
        if verdict.kind == "transient" or plan.order.attempt > 0:
            return replace(verdict, action="restart", advice="Nothing, if it passes.")
        return replace(verdict, action="stop", advice="Fix the setup, and launch the run again.")
    return verdict


def _started_over(plan: Plan, trouble: Trouble, roll: Roll) -> Verdict:
    lines = tuple(p.line for worker, p in roll.progress.items() if worker == trouble.worker)
    return Verdict(
        "checkpoint",
        None,
        f"It had saved step {plan.order.past.saved} but began again from zero, so it was killed"
        " before it could overwrite that",
        lines,
        "stop",
        "Keep checkpoints in a bucket, under a name that is the same at every attempt."
        " To start afresh on purpose, launch it as a new run.",
    )


def _hang(trouble: Trouble, exits: dict[int, Exit], roll: Roll) -> Verdict:
    read = {} if trouble.in_setup else roll.progress
    steps = {worker: p.step for worker, p in read.items() if p.step is not None}
    stuck = [worker for worker, exit in exits.items() if not exit.succeeded]
    tops = {worker: exit.stack[0] for worker, exit in exits.items() if exit.stack}
    usual = Counter(tops.values())
    suspects = (
        [worker for worker, exit in exits.items() if exit.frozen],
        stuck if len(stuck) < len(exits) else [],
        [worker for worker, top in tops.items() if usual[top] == 1 < len(tops) - 1],
        [worker for worker, step in steps.items() if step < max(steps.values())],
    )
    worker = next((group[0] for group in suspects if len(group) == 1), None)
    shown = min(tops, default=None) if worker is None else worker
    stack = exits[shown].stack if shown in exits else ()
    if trouble.in_setup:
        summary = "The setup made no progress"
    elif len(stuck) < len(exits):
        summary = "It made no progress after other workers had finished"
    elif steps:
        summary = f"No progress followed step {max(steps.values())}"
    else:
        summary = "It stopped making progress before any step was logged"
    if worker is not None and worker in suspects[0]:
        summary += ": its process had been frozen by a signal"
    elif stack:
        summary += f": it waited at {stack[0]}"
    if steps:
        last = read[max(steps, key=steps.__getitem__)].line
    else:
        last = exits[stuck[0] if worker is None else worker].testimony.last_line if stuck else ""
    advice = "Every worker's log ends with its stacks. If this was no hang, raise --hang-timeout."
    return Verdict("hang", worker, summary, (last, *stack) if last else stack, "restart", advice)


def finished(plan: Plan, roll: Roll) -> Plan:
    if verdict := warnings.not_finite(roll):
        return _blame(plan, verdict).then("failed", headline(verdict))
    return plan.then("succeeded", "every worker finished")


def unresumable(plan: Plan, trouble: str) -> Plan:
    """A failed look is not an empty folder, and a start from zero could overwrite everything."""
    advice = "Check --checkpoints, and that the hosts may read it. Then `tpudeck restart`."
    verdict = Verdict("checkpoint", None, trouble, (), "stop", advice)
    return _blame(plan, verdict).then("failed", headline(verdict))


def warned(plan: Plan, reports: list[Report]) -> Plan:
    known = plan.outlook.failure if plan.order.phase == "draining" else None
    if any(report.notice == "preempted" for report in reports):
        verdict = PREEMPTED
    elif known:
        return plan
    else:
        worker = reports[0].worker if len(reports) == 1 else None
        advice = "Nothing: the run starts again when the host, or a new slice, is up."
        verdict = Verdict("preempted", worker, "Its host is shutting down", (), "wait", advice)
    return plan if known and known.verdict == verdict else _blame(plan, verdict)


PREEMPTED = Verdict(
    "preempted",
    None,
    "Google took the slice back",
    (),
    "recreate",
    "With recovery on, the keeper recreates it. Otherwise, `tpudeck restart --recreate`.",
)


def rebooted(plan: Plan) -> Plan:
    worker = plan.outlook.failure.verdict.worker if plan.outlook.failure else None
    advice = "Nothing: it does not count as a crash."
    return _blame(
        plan, Verdict("preempted", worker, "Its host was restarted", (), "restart", advice)
    )


def given_up(run: Assignment, plan: Plan, stopped: bool) -> Plan:
    """End a run whose leader has stayed away. Its followers do so, and the leader if it returns."""
    if stopped:
        return plan.then("stopped", "it was stopped, and worker 0 did not answer", CRASH_GRACE)
    verdict = _never_came(run, [0])
    return _blame(plan, verdict).then("failed", headline(verdict), CRASH_GRACE)


def _never_came(run: Assignment, late: list[int]) -> Verdict:
    verdict = replace(warnings.missing(late), action="recreate", advice=retry_policy.RECREATE)
    summary = "It did not answer" if len(late) == 1 else verdict.summary
    return replace(verdict, summary=f"{summary} for {describe_seconds(run.join_timeout)}")


def out_of_patience(run: Assignment, plan: Plan, roll: Roll) -> Plan | None:
    """Fail a run that has waited too long for a worker or for the chips."""
    order, current = plan.order, roll.current
    if (fault := _needing_new_hosts(plan)) and roll.elapsed >= run.join_timeout:
        fault = replace(
            fault, advice=f"No keeper came to replace the slice. {retry_policy.RECREATE}"
        )
        return _blame(plan, fault).then("failed", headline(fault))
    gone = [worker for worker, seconds in roll.silence.items() if seconds >= run.join_timeout]
    gone = [worker for worker in gone if worker in roll.absent]
    if order.phase == "running":  # lost heartbeats alone never stop a trainer
        late = [] if any(r.busy and r.worker not in gone for r in current) else gone
    elif gone and roll.elapsed >= order.grace + ABSENT_AFTER:
        late = gone
    elif roll.elapsed < run.join_timeout + order.grace + plan.pause:
        return None
    elif order.phase == "setup":
        late = gone
    else:
        late = sorted(roll.silence.keys() - {r.worker for r in current if not (r.busy or r.notice)})
    if late:
        verdict = _never_came(run, late)
    elif order.phase == "waiting" and (held := warnings.held(roll)):
        verdict = replace(held, action="stop", advice="End that process, then `tpudeck restart`.")
    else:
        return None
    return _blame(plan, verdict).then("failed", headline(verdict), CRASH_GRACE)
