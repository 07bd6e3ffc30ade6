"""Choose the one incident that best explains how a worker ended."""

from __future__ import annotations

from typing import NamedTuple

from . import machine_signs as machine
from . import program_signs as program
from . import symptom_signs as symptom
from .casebook import Casebook
from .incident import Incident
from .signs import Sign

SIGKILL, SIGTERM = 9, 15
_CRASHES = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_CANNOT_RUN = (126, 127)  # the shell's
_WRONG_USAGE = 2
_RECENT_LINES = 30
_LAST_LINES = 5
_RECENT_STEPS = 10
_FOREWARNING_LINES = 80  # room for a traceback
_MACHINE_TROUBLE = ("hardware", "disk_full", "oom_host", "oom_device", "device_busy")
_PLAIN_EXCEPTIONS = (program.EXCEPTION, program.BAD_INPUT, program.DATA_ENDED)
_SURVIVABLE = ("user_error", "version_mismatch", "auth", "transient", "checkpoint")
_NO_TPU = (machine.NO_TPU, machine.ON_CPU)


class Ending(NamedTuple):
    code: int | None
    exited: bool
    stopped: bool
    oom_killed: bool | None

    @property
    def signal(self) -> int | None:
        if self.code is not None and self.code < 0:
            return -self.code
        return self.code - 128 if self.code is not None and 128 < self.code < 160 else None

    @property
    def failed(self) -> bool:
        """It ended badly of its own accord."""
        return not self.stopped and (bool(self.code) or (self.exited and self.code is None))


class Account(NamedTuple):
    sign: Sign
    summary: str
    incident: Incident | None = None


def interruption(book: Casebook, ending: Ending) -> Incident | None:
    """The notice that training stopped at, unless it is only tpudeck's own SIGTERM."""
    notice = book.notice
    return notice if notice and notice.steps_since <= _RECENT_STEPS and not ending.stopped else None


def choose(book: Casebook, ending: Ending, diverged: Incident | None) -> Account | None:
    """`diverged` is the step at which the loss stopped being finite, if it still is not."""
    incidents = _admissible(book, ending)
    found = _from_errors(incidents)
    notice = interruption(book, ending)
    decisive = found is not None and found.force == "fatal" and found.sign.standing == "cause"
    if notice and not (found and decisive and found.position < notice.position):
        return _account(notice)
    if ending.oom_killed and not decisive and (ending.code != 0 or found):
        return Account(machine.HOST_MEMORY, "The kernel killed it for lack of host memory", found)
    if book.notice and not ending.stopped and ending.signal in (SIGKILL, SIGTERM) and not decisive:
        return _account(book.notice)
    by_itself = found is not None and ending.signal != SIGTERM and _is_last_word(found, book)
    if not (decisive or by_itself) and (killed := _killed(ending, found, incidents)):
        return killed
    if diverged and not ending.signal and (not found or found.sign in _PLAIN_EXCEPTIONS):
        return _account(diverged) if ending.failed or found else _as_hint(diverged)
    if forewarned := _forewarning(found, incidents, book, ending):
        return Account(_doubted(forewarned.sign), forewarned.summary, forewarned)
    if found:
        return _weighed(found, book, ending)
    return _from_little(incidents, book, ending)


def _admissible(book: Casebook, ending: Ending) -> list[Incident]:
    incidents = [
        incident
        for incident in book.incidents
        if incident.sign is not program.BAD_SETTING or ending.code == _WRONG_USAGE
    ]
    if book.gave_up and book.gave_up not in incidents and book.gave_up.sign.kind != "preempted":
        incidents.insert(0, book.gave_up)
    if not ending.stopped:
        return incidents
    signalled_at = book.notice.position if book.notice else book.position
    return [
        incident
        for incident in incidents
        if incident.position <= signalled_at
        and incident.sign.standing not in ("killed", "exited")
        and not incident.steps_since
    ]


def _from_errors(incidents: list[Incident]) -> Incident | None:
    errors = [e for e in incidents if e.force != "warning" and not _survived(e, incidents)]
    fatal = next((incident for incident in errors if incident.force == "fatal"), None)
    if fatal and fatal.sign.standing == "cause" and not fatal.steps_since:
        return fatal
    if fatal and fatal.sign in _PLAIN_EXCEPTIONS and not fatal.steps_since:
        # Only trouble with the machine, just before, outranks the exception that ended it.
        errors = [
            incident
            for incident in errors
            if incident is fatal or incident.sign.kind in (*_MACHINE_TROUBLE, "nan")
        ]
    elif fatal and fatal.sign.standing == "echo":
        errors = [e for e in errors if e.position <= fatal.position or e.sign.standing == "cause"]
        errors = [e for e in errors if not (e.unspecific and e.force != "fatal" and e is not fatal)]
    return min(errors, key=_preference, default=None)


def _survived(incident: Incident, incidents: list[Incident]) -> bool:
    """A mere log line, long before some other trouble began."""
    if incident.exception or incident.force == "fatal" or incident.sign.kind not in _SURVIVABLE:
        return False
    later = [
        other.position - incident.position
        for other in incidents
        if other.position > incident.position
        and other.sign.kind != incident.sign.kind
        and (other.force == "fatal" or not other.unspecific)
    ]
    return min(later, default=0) > _FOREWARNING_LINES


def _forewarning(
    found: Incident | None, incidents: list[Incident], book: Casebook, ending: Ending
) -> Incident | None:
    """A warning about the machine explains a failure that follows it and gives no reason."""
    end = found or book.on_cpu
    if not end or ending.stopped or (end.sign.kind != "unknown" and end.sign not in _NO_TPU):
        return None
    kinds = ("device_busy",) if end.sign in _NO_TPU else _MACHINE_TROUBLE
    for warning in incidents:
        if warning.sign.kind in kinds and 0 < end.position - warning.position <= _FOREWARNING_LINES:
            return warning
    return None


def _preference(incident: Incident) -> tuple[int, bool, bool]:
    sign = incident.sign
    order = {"cause": 0, "killed": 2, "vague": 1, "echo": 3}.get(sign.standing, 6)
    if sign in (symptom.CRASHED, symptom.UNEXPLAINED, symptom.RUNTIME_ERROR):
        order = 4  # every failure in native code ends like this
    elif sign is symptom.CHILD_DIED:
        order = 5
    return order, incident.force != "fatal", not incident.exception


def _is_last_word(found: Incident, book: Casebook) -> bool:
    """Whether a telling exception came just before a SIGKILL, as when a server kills itself."""
    telling = bool(found.exception) and found.sign.kind not in ("unknown", "peer_lost")
    return telling and not found.steps_since and book.position - found.position <= _LAST_LINES


def _killed(ending: Ending, found: Incident | None, incidents: list[Incident]) -> Account | None:
    said = next((incident for incident in incidents if incident.sign is symptom.KILLED), None)
    if found and (found.sign.kind in ("oom_host", "hang") or found.force == "fatal"):
        if found is not said:
            return None
    elif not ending.stopped and ending.signal == SIGTERM:
        return Account(symptom.SIGNALLED._replace(standing="killed"), symptom.SIGNALLED.title)
    if ending.stopped or not (ending.signal == SIGKILL or (said and found is said)):
        return None
    if ending.oom_killed is not None:
        return Account(symptom.KILLED, symptom.KILLED.title, said)
    # Nobody asked the kernel. A launcher that reports a kill did not send it.
    likely = machine.HOST_MEMORY._replace(standing="cause" if said else "killed")
    return Account(likely, "It was killed by SIGKILL, most often for lack of host memory", said)


def _weighed(found: Incident, book: Casebook, ending: Ending) -> Account:
    if found.force == "fatal" and not found.steps_since:
        return _account(found)
    if ending.stopped and found.sign.standing != "echo" and found is not book.gave_up:
        return _as_hint(found, doubtful=True)
    # A memory report runs to hundreds of lines. Anything else that far back may have been survived.
    long_ago = book.position - found.position > _RECENT_LINES and found.sign.kind != "oom_device"
    # So may a mere log line on a worker that then died of losing a peer.
    echoed = any(e.force == "fatal" and e.sign.standing == "echo" for e in book.incidents)
    outlived = echoed and found.sign.action == "stop" and found.sign.kind != "oom_device"
    # A parent's long report of a child's death does not make the child's exception any older.
    if found.exception and any(e.sign is symptom.CHILD_DIED for e in book.incidents):
        long_ago = False
    if (long_ago or outlived or found.steps_since) and found is not book.gave_up:
        return Account(_doubted(found.sign), found.summary, found)
    return _account(found)


def _from_little(warnings: list[Incident], book: Casebook, ending: Ending) -> Account | None:
    """No error was printed: there is only the exit status, and perhaps a warning near the end."""
    recent = [w for w in warnings if book.position - w.position <= (3 if w.unspecific else 10)]
    hint = min(reversed(recent), key=_preference, default=None)
    if not ending.failed:
        if hint:
            return _as_hint(hint, doubtful=True)
        if book.ends_in_traceback and not ending.stopped:
            unfinished = symptom.UNEXPLAINED._replace(standing="hint")
            return Account(unfinished, "The log ends in a traceback, before its exception")
        return _account(book.on_cpu) if book.on_cpu and not ending.stopped else None
    if hint and hint.sign is not symptom.UNEXPLAINED:
        return Account(_doubted(hint.sign), hint.summary, hint)
    if ending.signal in _CRASHES:
        return Account(symptom.CRASHED, f"It crashed with {_CRASHES[ending.signal or 0]}")
    if ending.code in _CANNOT_RUN:
        return Account(program.BAD_COMMAND, f"The shell could not run it (status {ending.code})")
    bare = symptom.UNEXPLAINED._replace(standing="exited")
    if ending.signal:
        return Account(bare, f"It was ended by signal {ending.signal}")
    if ending.code is None:
        return Account(bare, "It ended without leaving an exit status")
    return Account(bare, f"It exited with status {ending.code} and gave no reason that is known")


def _account(incident: Incident) -> Account:
    return Account(incident.sign, incident.summary, incident)


def _as_hint(incident: Incident, *, doubtful: bool = False) -> Account:
    sign = _doubted(incident.sign) if doubtful else incident.sign
    return Account(sign._replace(standing="hint"), incident.summary, incident)


def _doubted(sign: Sign) -> Sign:
    """A run is not stopped for good on evidence that may be beside the point."""
    return sign._replace(
        action="restart" if sign.action == "stop" else sign.action,
        standing="vague" if sign.standing == "cause" else sign.standing,
    )
