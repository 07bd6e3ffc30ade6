"""What is wrong with a run that has not failed, as the leader sees it. Pure functions."""

from __future__ import annotations

from typing import get_args

from tpudeck_agent.diagnosis import Verdict
from tpudeck_agent.gang.plan import ABSENT_AFTER, Roll
from tpudeck_agent.gang.stalls import ceiling
from tpudeck_agent.protocol.exits import describe_seconds
from tpudeck_agent.protocol.wire import ENDED, HOLDS_CHIPS, Assignment, Pace, Progress, Report

_PACES: tuple[Pace, ...] = get_args(Pace)
_RELEASE_SECONDS = 2.0  # a trainer that was just killed can take a moment to let go of the chips


def pace(run: Assignment, roll: Roll) -> Pace:
    """That of the liveliest worker, since one may print, save or evaluate for all of them."""
    # A silent agent's trainer may be well, and may be the one that shows the progress.
    awaited = {
        w for w, seconds in roll.silence.items() if seconds < max(run.join_timeout, ABSENT_AFTER)
    }
    jobs = _of_this_job(roll)
    paces = {worker: _pace_in_gang(progress, roll) for worker, progress in jobs.items()}
    unheard = awaited - paces.keys() - {r.worker for r in roll.current if _is_excused(r, roll)}
    if not any(roll.reports[worker].busy for worker in jobs):
        return "unarmed"
    if set(paces.values()) == {"hung"} and not unheard:
        return "hung"
    # Only those that print steps can tell a stall before the timeout.
    printing = [paces[worker] for worker, p in jobs.items() if p.step is not None]
    liveliest = min(printing or paces.values(), key=_PACES.index)
    return "stalled" if liveliest == "hung" else liveliest


def doubt(roll: Roll) -> str:
    """Why the gang is not called hung, once every worker is past its timeout."""
    jobs = _of_this_job(roll).values()
    doubts = [p.doubt for p in jobs if _pace_in_gang(p, roll) != "hung"]
    return min(doubts, default="")


def lingering(roll: Roll) -> int | None:
    """A worker whose trainer an exception has ended, unless the others' steps say otherwise."""
    jobs = _of_this_job(roll)
    stepping = any(p.pace == "stepping" and roll.reports[w].busy for w, p in jobs.items())
    for worker, progress in jobs.items():
        if progress.lingering and (progress.step is not None or not stepping):
            return worker
    return None


def _of_this_job(roll: Roll) -> dict[int, Progress]:
    absent = roll.absent
    return {
        r.worker: r.progress for r in roll.current if r.job == r.serial and r.worker not in absent
    }


def _is_excused(report: Report, roll: Roll) -> bool:
    return roll.order.phase == "setup" and report.prepared


def _pace_in_gang(progress: Progress, roll: Roll) -> Pace:
    """That a worker's own log has no steps means nothing where another's has."""
    if progress.doubt == HOLDS_CHIPS and any(p.step is not None for p in roll.progress.values()):
        return "hung"
    return progress.pace


def worry(run: Assignment, roll: Roll) -> Verdict | None:
    """Its words hold no running count, so that it changes only when the situation does."""
    if roll.order.phase in ENDED:
        return None
    if absent := roll.absent:
        return missing(absent)
    if roll.order.phase == "waiting" and roll.elapsed >= _RELEASE_SECONDS:
        return held(roll)
    if roll.order.phase in ("setup", "running") and pace(run, roll) in ("stalled", "hung"):
        return _stalled(run, roll)
    return not_finite(roll) if roll.order.phase == "running" else None


def _stalled(run: Assignment, roll: Roll) -> Verdict:
    stepped = [p for p in _of_this_job(roll).values() if p.step is not None]
    last = max(stepped, key=lambda progress: progress.step or 0, default=None)
    evidence = (last.line,) if last else ()
    if why := doubt(roll):
        what = "The setup" if roll.order.phase == "setup" else "It"
        summary = f"{what} has shown no progress for the hang timeout, but {why}"
        limit = describe_seconds(ceiling(run))
        advice = f"It may be at work, so it is restarted only after {limit} without progress."
        return Verdict("hang", None, summary, evidence, "wait", advice)
    after = f"step {last.step}" if last else "its start"
    summary = f"No step has followed {after} for much longer than usual"
    advice = "It may be evaluating or saving. If it is hung, it is restarted at the hang timeout."
    return Verdict("hang", None, summary, evidence, "wait", advice)


def missing(workers: list[int]) -> Verdict:
    alone = len(workers) == 1
    listed = ", ".join(map(str, workers[:8])) + ", ..." * (len(workers) > 8)
    summary = "Its agent is not answering" if alone else f"Workers {listed} are not answering"
    advice = "A host may be rebooting. If it stays away, `tpudeck restart --recreate` replaces it."
    return Verdict("peer_lost", workers[0] if alone else None, summary, (), "wait", advice)


def held(roll: Roll) -> Verdict | None:
    holders = sorted((report.worker, report.holder) for report in roll.current if report.holder)
    if not holders:
        return None
    return Verdict(
        "device_busy",
        holders[0][0] if len(holders) == 1 else None,
        f"The chips are held by {holders[0][1]}",
        tuple(f"worker {worker}: {holder}" for worker, holder in holders[:8]),
        "wait",
        "tpudeck did not start that process and will not end it. End it, and the run starts.",
    )


def not_finite(roll: Roll) -> Verdict | None:
    lines = sorted((worker, p.nan) for worker, p in roll.progress.items() if p.nan)
    if not lines:
        return None
    advice = (
        "Resume from a checkpoint older than this line; lower the learning rate or check the data."
    )
    return Verdict("nan", None, "The loss is not finite", (lines[0][1],), "stop", advice)
