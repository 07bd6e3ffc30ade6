"""Compare the workers' results, and say which worker and which failure came first."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import get_args

from tpudeck_agent.diagnosis import rules
from tpudeck_agent.diagnosis.reader import FailureReader
from tpudeck_agent.diagnosis.verdict import Strength, Verdict, WorkerResult
from tpudeck_agent.steps import StepReader

_STRENGTHS: tuple[Strength, ...] = get_args(Strength)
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
_MISTAKE_ADVICE = {
    "auth": rules.CREDENTIALS.advice,
    "checkpoint": "Check that the checkpoint and the code that saves or restores it agree.",
    "user_error": "Fix the error and run again.",
}
_RESTART = "Restart all workers together, and read that worker's log if it happens again."
_SERVE_AGAIN = "Restart the server, and look at the requests that it had just been given."
_FROM_A_REQUEST = ("user_error", "oom_device")
# One host prints this report for the whole job.
_DIGEST = "Megascale detects"


def diagnose(logs: Mapping[int, Iterable[str]], exits: Mapping[int, int]) -> Verdict:
    """Give the verdict on whole logs, with the exit statuses that are known."""
    results = {}
    for worker in sorted({*logs, *exits}):
        steps, failures = StepReader(), FailureReader()
        for line in logs.get(worker, ()):
            line = line.rstrip("\r\n")
            failures.feed(line, reading=steps.feed(line))
        result = failures.result(exits.get(worker), oom_killed=None)
        # Whoever asks why about a run that ended cleanly on a NaN wants to hear of the NaN.
        results[worker] = replace(result, succeeded=result.succeeded and not result.summary)
    return conclude(results)


def conclude(results: Mapping[int, WorkerResult]) -> Verdict:
    """Find the earliest specific cause, with the other workers' echoes set aside."""
    verdict = _weigh(results)
    serving = any(result.serving for result in results.values())
    if serving and verdict.action == "stop" and verdict.kind in _FROM_A_REQUEST:
        # A trainer goes back to the step that failed, but a server is given other requests.
        return replace(verdict, action="restart", advice=_SERVE_AGAIN)
    accused = {result.accused for result in results.values() if result.accused}
    if len(accused) == 1 and verdict.kind in ("hardware", "hang", "peer_lost"):
        host = accused.pop()
        summary = f"The runtime blames {host}. {verdict.summary}"
        return replace(verdict, worker=_worker_on(host, results), summary=summary)
    return verdict


def _worker_on(host: str, results: Mapping[int, WorkerResult]) -> int:
    """Return the worker on that host. Its name ends in its number only within its own slice."""
    named = (worker for worker, result in results.items() if result.host == host)
    return next(named, int(host.rpartition("-")[2]))


def _weigh(results: Mapping[int, WorkerResult]) -> Verdict:
    if not results:
        return Verdict("unknown", None, "There is no log to read", (), "none", "Supply the logs.")
    failed = {worker: result for worker, result in sorted(results.items()) if not result.succeeded}
    if not failed:
        return Verdict("none", None, "It finished", (), "none", "Nothing needs doing.")
    best = min((result.standing for result in failed.values()), key=_STRENGTHS.index)
    if best == "silent":
        return _without_cause(failed)
    leading = {worker: result for worker, result in failed.items() if result.standing == best}
    leading = _raised_before_sigterms(leading, failed) or leading
    worker, result, first = _earliest(leading)
    if best == "echo":
        return _blame_silent_worker(results, result)
    alike = [other for other in leading.values() if _signature(other) == _signature(result)]
    shared = len(alike) > 1 and (len(alike) == len(results) or not first)
    shared |= len(results) > 1 and any(_DIGEST in line for line in result.evidence)
    verdict = _verdict(result, None if shared else worker)
    if result.standing == "killed" and result.kind != "preempted" and len(alike) < len(results):
        # Who sent the signal is not known, only that the gang lost this worker to it.
        echoes = [other.evidence[-1:] for other in failed.values() if other.standing == "echo"]
        evidence = (*result.evidence, *echoes[0]) if echoes else result.evidence
        return replace(verdict, kind="peer_lost", evidence=evidence)
    if result.kind == "oom_host" and best == "cause" and _saved_nothing_new(results.values()):
        return replace(verdict, action="stop")
    if result.suspected:
        return _if_suspected(verdict, result, alike, len(results))
    return verdict


def _verdict(of: WorkerResult, worker: int | None) -> Verdict:
    return Verdict(of.kind, worker, of.summary, of.evidence, of.action, of.advice)


def _if_suspected(
    verdict: Verdict, result: WorkerResult, alike: list[WorkerResult], workers: int
) -> Verdict:
    """Call it a mistake if all workers failed alike, or a lone one did before its first step."""
    if sum(other.suspected for other in alike) == workers and (workers > 1 or not result.under_way):
        advice = _MISTAKE_ADVICE.get(result.kind, result.advice)
        return replace(verdict, action="stop", advice=advice)
    if result.kind == "auth" and len(alike) < workers:  # the hosts share one service account
        return replace(verdict, kind="transient")
    return verdict


def _raised_before_sigterms(
    leading: Mapping[int, WorkerResult], failed: Mapping[int, WorkerResult]
) -> dict[int, WorkerResult]:
    """Find the one worker that raised, if all the rest got SIGTERM as a launcher cleared up."""
    rest = {worker: result for worker, result in failed.items() if worker not in leading}
    terminated = all(
        result.kind == "preempted" and "SIGTERM" in result.summary for result in leading.values()
    )
    raised = [result.kind for result in rest.values()] == ["user_error"]
    # One host's notice is more likely a preemption, which can make its peer raise anything.
    lone_notice = [result.standing for result in leading.values()] == ["cause"]
    if lone_notice or not (terminated and raised):
        return {}
    # Only the hosts' own clocks can show that the signals came first.
    signalled = [result.at for result in leading.values() if result.at is not None]
    return {
        worker: result
        for worker, result in rest.items()
        if result.standing == "vague"
        and all(result.at is None or result.at < at for at in signalled)
    }


def _earliest(leading: Mapping[int, WorkerResult]) -> tuple[int, WorkerResult, bool]:
    """Return the worker to go by, and whether a clock shows that it was first."""
    for times in (
        {worker: result.at for worker, result in leading.items()},
        {worker: result.logged_at for worker, result in leading.items()},
    ):
        known = sorted((at, worker) for worker, at in times.items() if at is not None)
        if len(known) == len(leading):
            worker = known[0][1]
            return worker, leading[worker], len(known) == 1 or known[0][0] < known[1][0]

    # With no clock: what a peer's death can provoke comes last, what many say is probably an echo
    # of what one says, and the worker that got least far probably held up the rest.
    counts = Counter(map(_signature, leading.values()))

    def order(worker: int) -> tuple[int, int, int]:
        result = leading[worker]
        return _PROVOKED.get(result.kind, 0), counts[_signature(result)], result.step or 0

    worker = min(leading, key=order)
    return worker, leading[worker], False


def _signature(result: WorkerResult) -> tuple[str, str]:
    """Return what workers that failed alike share, without their sizes, pids and addresses."""
    in_its_own_words = result.kind in ("user_error", "unknown")
    return result.kind, result.summary.translate(_NO_DIGITS)[:60] if in_its_own_words else ""


def _blame_silent_worker(results: Mapping[int, WorkerResult], echo: WorkerResult) -> Verdict:
    """Blame the worker that did not complain. The others' task numbers need not be workers'."""
    quiet = {worker: result for worker, result in results.items() if result.standing != "echo"}
    suspects = (
        list(quiet),
        [worker for worker, result in quiet.items() if not result.stopped],
        [worker for worker, result in quiet.items() if result.step is None],
    )
    worker = next((group[0] for group in suspects if len(group) == 1), None)
    if worker is None:
        # With nobody missing, a wait for a checkpoint is the cause of the other complaints.
        stalled = {w: result for w, result in results.items() if result.kind == "checkpoint"}
        if stalled and not quiet:
            first, echo = min(stalled.items())
            worker = first if len(stalled) == 1 else None
        return _verdict(echo, worker)
    result = quiet[worker]
    how = "exited" if result.exited and not result.stopped else "went silent"
    when = "" if result.step is None else f" after step {result.step}"
    summary = f"It {how}{when}, and the other workers failed without it"
    evidence = (result.last_line, *echo.evidence[-2:]) if result.last_line else echo.evidence
    kind = "peer_lost" if echo.kind == "checkpoint" else echo.kind
    return Verdict(kind, worker, summary, evidence, echo.action, _RESTART)


def _without_cause(failed: Mapping[int, WorkerResult]) -> Verdict:
    if any(result.stopped or result.exited for result in failed.values()):
        summary = "It was stopped before it finished, and no worker reports a failure"
        return Verdict("unknown", None, summary, (), "restart", "Restart all workers together.")
    return Verdict("none", None, "The logs show no failure", (), "none", "Nothing needs doing.")


def _saved_nothing_new(results: Iterable[WorkerResult]) -> bool:
    """Whether it resumed and saved nothing. Only one that reports checkpoints can show that."""
    everyone = list(results)
    resumed = any(result.resumed is not None for result in everyone)
    return resumed and all(result.saved is None for result in everyone)
