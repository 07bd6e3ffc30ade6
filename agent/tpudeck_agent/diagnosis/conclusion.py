"""Weigh the workers' testimonies against each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import get_args

from tpudeck_agent.steps import StepReader

from . import program_signs as program
from .examiner import Examiner
from .verdict import Standing, Testimony, Verdict

_STANDINGS: tuple[Standing, ...] = get_args(Standing)
_NO_DIGITS = str.maketrans("", "", "0123456789")
# A SIGTERM is often a launcher's answer to the failure of another worker.
_PROVOKED = {
    "hardware": 1,
    "checkpoint": 1,
    "transient": 1,
    "hang": 2,
    "unknown": 2,
    "preempted": 3,
}
_CURES = {
    "auth": program.CREDENTIALS.advice,
    "checkpoint": "Check that the checkpoint and the code that saves or restores it agree.",
    "user_error": "Fix the error and run again.",
}
_RESTART = "Restart all workers together, and read that worker's log if it happens again."
_SERVE_AGAIN = "Restart the server, and look at the requests that it had just been given."
_FROM_A_REQUEST = ("user_error", "oom_device")
# One host prints this report for the whole job.
_DIGEST = "Megascale detects"


def diagnose(logs: Mapping[int, Iterable[str]], exits: Mapping[int, int]) -> Verdict:
    """The verdict on whole logs, with the exit statuses that are known."""
    testimonies = {}
    for worker in sorted({*logs, *exits}):
        reader, examiner = StepReader(), Examiner()
        for line in logs.get(worker, ()):
            line = line.rstrip("\r\n")
            examiner.feed(line, reading=reader.feed(line))
        testimony = examiner.testimony(exits.get(worker), oom_killed=None)
        # Whoever asks why about a run that ended cleanly on a NaN wants to hear of the NaN.
        testimonies[worker] = replace(
            testimony, succeeded=testimony.succeeded and not testimony.summary
        )
    return conclude(testimonies)


def conclude(testimonies: Mapping[int, Testimony]) -> Verdict:
    """The earliest specific cause, with the other workers' echoes set aside."""
    verdict = _weigh(testimonies)
    serving = any(said.serving for said in testimonies.values())
    if serving and verdict.action == "stop" and verdict.kind in _FROM_A_REQUEST:
        # A trainer goes back to the step that failed, but a server is given other requests.
        return replace(verdict, action="restart", advice=_SERVE_AGAIN)
    accused = {said.accused for said in testimonies.values() if said.accused}
    if len(accused) == 1 and verdict.kind in ("hardware", "hang", "peer_lost"):
        host = accused.pop()
        summary = f"The runtime blames {host}. {verdict.summary}"
        return replace(verdict, worker=_worker_on(host, testimonies), summary=summary)
    return verdict


def _worker_on(host: str, testimonies: Mapping[int, Testimony]) -> int:
    """A host's name ends in its number, but only within its own slice."""
    named = (worker for worker, said in testimonies.items() if said.host == host)
    return next(named, int(host.rpartition("-")[2]))


def _weigh(testimonies: Mapping[int, Testimony]) -> Verdict:
    if not testimonies:
        return Verdict("unknown", None, "There is no log to read", (), "none", "Supply the logs.")
    failed = {worker: said for worker, said in sorted(testimonies.items()) if not said.succeeded}
    if not failed:
        return Verdict("none", None, "It finished", (), "none", "Nothing needs doing.")
    best = min((said.standing for said in failed.values()), key=_STANDINGS.index)
    if best == "silent":
        return _nothing_said(failed)
    leading = {worker: said for worker, said in failed.items() if said.standing == best}
    leading = _before_the_sigterms(leading, failed) or leading
    worker, said, first = _earliest(leading)
    if best == "echo":
        return _blame_the_quiet(testimonies, said)
    alike = [other for other in leading.values() if _gist(other) == _gist(said)]
    shared = len(alike) > 1 and (len(alike) == len(testimonies) or not first)
    shared |= len(testimonies) > 1 and any(_DIGEST in line for line in said.evidence)
    verdict = Verdict(
        said.kind, None if shared else worker, said.summary, said.evidence, said.action, said.advice
    )
    if said.standing == "killed" and said.kind != "preempted" and len(alike) < len(testimonies):
        # Who sent the signal is not known, only that the gang lost this worker to it.
        echo = next((other for other in failed.values() if other.standing == "echo"), Testimony())
        evidence = (*said.evidence, *echo.evidence[-1:])
        return replace(verdict, kind="peer_lost", evidence=evidence)
    if said.kind == "oom_host" and best == "cause" and _saved_nothing_new(testimonies.values()):
        return replace(verdict, action="stop")
    if said.suspected:
        return _if_suspected(verdict, said, alike, len(testimonies))
    return verdict


def _if_suspected(
    verdict: Verdict, said: Testimony, alike: list[Testimony], workers: int
) -> Verdict:
    """Chance does not strike every worker in one way, and has had little room before any step."""
    if sum(other.suspected for other in alike) == workers and (workers > 1 or not said.under_way):
        return replace(verdict, action="stop", advice=_CURES.get(said.kind, said.advice))
    if said.kind == "auth" and len(alike) < workers:  # the hosts share one service account
        return replace(verdict, kind="transient")
    return verdict


def _before_the_sigterms(
    leading: Mapping[int, Testimony], failed: Mapping[int, Testimony]
) -> dict[int, Testimony]:
    """When one worker raises and all the rest get SIGTERM, a launcher is clearing up after it."""
    rest = {worker: said for worker, said in failed.items() if worker not in leading}
    terminated = all(
        said.kind == "preempted" and "SIGTERM" in said.summary for said in leading.values()
    )
    raised = [said.kind for said in rest.values()] == ["user_error"]
    # One host's notice is more likely a preemption, which can make its peer raise anything.
    lone_notice = len(leading) == 1 and any(said.standing == "cause" for said in leading.values())
    if lone_notice or not (terminated and raised):
        return {}
    # Only the hosts' own clocks can show that the signals came first.
    signalled = [said.at for said in leading.values() if said.at is not None]
    return {
        worker: said
        for worker, said in rest.items()
        if said.standing == "vague" and all(said.at is None or said.at < at for at in signalled)
    }


def _earliest(leading: Mapping[int, Testimony]) -> tuple[int, Testimony, bool]:
    """The worker to go by, and whether a clock shows that it was first."""
    for times in (
        {worker: said.at for worker, said in leading.items()},
        {worker: said.logged_at for worker, said in leading.items()},
    ):
        known = sorted((at, worker) for worker, at in times.items() if at is not None)
        if len(known) == len(leading):
            worker = known[0][1]
            return worker, leading[worker], len(known) == 1 or known[0][0] < known[1][0]

    # With no clock: what a peer's death can provoke comes last, what many say is probably an echo
    # of what one says, and the worker that got least far probably held up the rest.
    voices = Counter(map(_gist, leading.values()))

    def order(worker: int) -> tuple[int, int, int]:
        said = leading[worker]
        return _PROVOKED.get(said.kind, 0), voices[_gist(said)], said.step or 0

    worker = min(leading, key=order)
    return worker, leading[worker], False


def _gist(said: Testimony) -> tuple[str, str]:
    """Sizes, pids and addresses differ between workers that failed in the same way."""
    in_its_own_words = said.kind in ("user_error", "unknown")
    return said.kind, said.summary.translate(_NO_DIGITS)[:60] if in_its_own_words else ""


def _blame_the_quiet(testimonies: Mapping[int, Testimony], echo: Testimony) -> Verdict:
    """Task numbers in the complaints need not be worker numbers, so go by who did not complain."""
    quiet = {worker: said for worker, said in testimonies.items() if said.standing != "echo"}
    suspects = (
        list(quiet),
        [worker for worker, said in quiet.items() if not said.stopped],
        [worker for worker, said in quiet.items() if said.step is None],
    )
    worker = next((group[0] for group in suspects if len(group) == 1), None)
    if worker is None:
        # With nobody missing, a wait for a checkpoint is the cause of the other complaints.
        stalled = {w: said for w, said in testimonies.items() if said.kind == "checkpoint"}
        if stalled and not quiet:
            first, echo = min(stalled.items())
            worker = first if len(stalled) == 1 else None
        return Verdict(echo.kind, worker, echo.summary, echo.evidence, echo.action, echo.advice)
    said = quiet[worker]
    how = "exited" if said.exited and not said.stopped else "went silent"
    when = "" if said.step is None else f" after step {said.step}"
    summary = f"It {how}{when}, and the other workers failed without it"
    evidence = (said.last_line, *echo.evidence[-2:]) if said.last_line else echo.evidence
    kind = "peer_lost" if echo.kind == "checkpoint" else echo.kind
    return Verdict(kind, worker, summary, evidence, echo.action, _RESTART)


def _nothing_said(failed: Mapping[int, Testimony]) -> Verdict:
    if any(said.stopped or said.exited for said in failed.values()):
        summary = "It was stopped before it finished, and no worker reports a failure"
        return Verdict("unknown", None, summary, (), "restart", "Restart all workers together.")
    return Verdict("none", None, "The logs show no failure", (), "none", "Nothing needs doing.")


def _saved_nothing_new(testimonies: Iterable[Testimony]) -> bool:
    """Only a trainer that reports its checkpoints can be known to have made none."""
    everyone = list(testimonies)
    resumed = any(said.resumed is not None for said in everyone)
    return resumed and all(said.saved is None for said in everyone)
