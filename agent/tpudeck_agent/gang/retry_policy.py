"""Decide whether a failed job is worth another try, and after how long. Pure functions."""

from __future__ import annotations

import re
from dataclasses import replace

from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang.plan import Plan, Roll, Trouble
from tpudeck_agent.protocol.wire import Assignment

RECREATE = "Replace the hosts with `tpudeck restart --recreate`."
_MAX_BACKOFF = 60.0
_COSTLY = 600.0  # seconds of training that are not done a third time for the same end
_NAMED = ("step", "saved", "epoch", "laps")
_MAX_MARKS = 32
_STARTED_BEFORE = "Nothing yet: an earlier attempt got past this, so it is tried once more."
_AGAIN = "Fix the cause and launch it again, or `tpudeck restart`."

_OF_THE_PROGRAM = ("user_error", "version_mismatch", "auth", "checkpoint")
_FRAME = re.compile(r'File "[^"]*", line \d+')
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def doubted(plan: Plan, trouble: Trouble, verdict: Verdict, roll: Roll) -> Verdict:
    """Give one more attempt to a run that cannot start, if an earlier attempt could."""
    earlier = plan.outlook.failure.verdict if plan.outlook.failure else None
    stepped = any(progress.step is not None for progress in roll.progress.values())
    hopeless = verdict.action == "stop" and verdict.kind in _OF_THE_PROGRAM
    if not hopeless or stepped or trouble.in_setup or plan.order.past.step is None:
        return verdict
    if earlier and earlier.advice == _STARTED_BEFORE:
        return verdict
    return replace(verdict, action="restart", advice=_STARTED_BEFORE)


def counted(plan: Plan, trouble: Trouble, roll: Roll) -> Plan:
    """Count the failure. One that follows work which no earlier attempt did counts as the first."""
    if trouble.in_setup:
        return replace(plan, crashes=plan.crashes + 1)
    reached: dict[str, int] = {}
    stepped = any(progress.step is not None for progress in roll.progress.values())
    for progress in roll.progress.values():
        own = {"step": progress.step, "saved": progress.saved or progress.resumed}
        marks = {n: v for n, v in progress.marks.items() if n in _NAMED or not stepped}
        for name, value in (marks | own).items():
            if value is not None:
                reached[name] = max(value, reached.get(name, value))
    best = plan.best | ({} if plan.best_step is None else {"step": plan.best_step})
    # A counter that is new may only have a name that changes, so it has yet to prove itself.
    gains = {n for n, v in reached.items() if v > best.get(n, -1 if n in _NAMED else v)}
    best = reached | best | {name: reached[name] for name in gains}
    if gains & {"epoch", "laps"}:  # the steps that follow are of another series
        best |= {name: reached[name] for name in ("step", "saved") if name in reached}
    step = best.pop("step", None)
    best = dict(sorted(best.items(), key=lambda mark: mark[0] not in reached)[:_MAX_MARKS])
    return replace(plan, best=best, best_step=step, crashes=1 if gains else plan.crashes + 1)


def limited(run: Assignment, plan: Plan, trouble: Trouble, verdict: Verdict, roll: Roll) -> Verdict:
    """The verdict, with an action that ends the run if another try would be wasted."""
    earlier = plan.outlook.failure.verdict if plan.outlook.failure else None
    repeated = plan.crashes > 1 and earlier is not None and _gist(earlier) == _gist(verdict)
    if verdict.kind == "hardware" and repeated:
        return _chip_fault(run, plan, verdict)
    if verdict.action == "stop":
        return verdict
    read = list(roll.progress.values()) if not trouble.in_setup else []
    can_resume = run.resume is not None or plan.outlook.past.saved is not None
    can_resume = can_resume or any(p.checkpointed or p.resumed for p in read)
    if is_past_the_end(trouble, roll) and (
        plan.crashes > 1 or not (can_resume or verdict.kind == "transient")
    ):
        why = "it did so twice" if plan.crashes > 1 else "its log shows no checkpoint to go on from"
        advice = f"It is not trained again, since {why}. {_AGAIN}"
        return replace(verdict, action="stop", advice=advice)
    steps = [progress.step for progress in read if progress.step is not None]
    same_step = max(steps, default=None) == plan.best_step  # `past` already has this attempt's
    same_end = repeated and bool(steps) and same_step
    # With no step to compare, only short attempts are known to have ended at the same point.
    same_point = plan.crashes > 1 and same_step and (bool(steps) or trouble.lasted < _COSTLY)
    if same_point and earlier and not trouble.in_setup and _same_exception(earlier, verdict):
        advice = f"It raised this at the same place and step twice, so it is no chance. {_AGAIN}"
        return replace(verdict, action="stop", advice=advice)
    if same_end and not can_resume and trouble.lasted >= _COSTLY:
        advice = f"It failed at the same step twice, and has no checkpoint to go on from. {_AGAIN}"
        return replace(verdict, action="stop", advice=advice)
    if plan.crashes > run.retries:
        tries = f" ({plan.crashes} attempts in a row, with no progress)" if run.retries else ""
        advice = f"Its retries are used up. {_AGAIN}"
        return replace(verdict, summary=verdict.summary + tries, action="stop", advice=advice)
    return verdict


def _chip_fault(run: Assignment, plan: Plan, verdict: Verdict) -> Verdict:
    """Ask for new hosts, unless these are new already and have got no further than the last."""
    if run.replacement and (plan.best_step or 0) <= (run.past.step or 0):
        summary = f"{verdict.summary} (on new hosts too, with no progress)"
        advice = f"New chips fail alike, so suspect the program, libtpu or the zone. {_AGAIN}"
        return replace(verdict, summary=summary, action="stop", advice=advice)
    then = "The keeper replaces the slice." if run.replaceable else RECREATE
    return replace(verdict, action="recreate", advice=f"It failed twice. {then}")


def is_past_the_end(trouble: Trouble, roll: Roll) -> bool:
    exits = [r.exit for r in roll.current if r.job == trouble.job and r.exit]
    return not trouble.in_setup and any(exit.testimony.finished for exit in exits)


def pause(plan: Plan, trouble: Trouble) -> float:
    """The wait is longer when a service is away, as it usually is when a setup fails."""
    failure = plan.outlook.failure
    away = trouble.in_setup or (failure is not None and failure.verdict.kind == "transient")
    before = min(plan.crashes - 1, 10)
    return min(2 * 4.0**before if away else 2.0**before - 1, _MAX_BACKOFF)


def _same_exception(first: Verdict, second: Verdict) -> bool:
    """Whether both are one error of the program's, raised by one line, on whichever worker."""

    def mark(verdict: Verdict) -> tuple[str, list[str]]:
        return _ADDRESS.sub("", verdict.summary), _FRAME.findall("\n".join(verdict.evidence))

    own = first.kind == second.kind and first.kind in ("user_error", "auth")
    return own and mark(first) == mark(second) and bool(mark(first)[1])


def _gist(verdict: Verdict) -> tuple[str, int | None]:
    return verdict.kind, verdict.worker
