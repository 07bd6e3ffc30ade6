"""Turn lines into a short list of incidents, and forget those that training has outlived."""

import re

from tpudeck_agent.diagnosis import matching, rules, text, tracebacks
from tpudeck_agent.diagnosis.incident import Incident
from tpudeck_agent.diagnosis.matching import Hit, find, words_of
from tpudeck_agent.diagnosis.tracebacks import GOES_ON, HEADER, Raised, Traceback

_MAX_INCIDENTS = 24
_STRAY_LINES = 40  # that are no part of a traceback, before it is taken to be cut off
_MESSAGE_LINES = 40  # TensorFlow gives the reason a long way below the exception
_LATE_STEPS = 2  # buffered metrics and closing bars print a step or two after the end
_START_SECONDS = 1800.0  # after this it has probably been training, in steps that cannot be read
_BLAMED_HOST = r"(?i)(?:culprit|bad TPU|following host).{0,200}?([\w-]{1,60}-w-\d{1,5})\b"
_GAVE_UP = "Training stopped:"  # MaxText, before it returns normally
_ERROR_OPENINGS = ("Error:", "error:", "fatal:", "Exception in device")
_CHILD = "child"  # the link from a parent's exception to the traceback that it quotes
_OTHERS = (".cc:", "wandb", "Command execution on worker")  # their going on is not the trainer's
_TENSORFLOWS = ("InvalidArgumentError", "NotFoundError", "PermissionDeniedError")


class IncidentLog:
    def __init__(self) -> None:
        self.incidents: list[Incident] = []  # since the last step, and the fatal ones just before
        self.notice: Incident | None = None  # of a preemption
        self.gave_up: Incident | None = None
        self.on_cpu: Incident | None = None
        self.diverged: Incident | None = None  # where the loss stopped being finite, while it is so
        self.started_over: Incident | None = None
        self.finished = ""  # the line that says so
        self.blamed_host = ""  # the one host that the runtime's report of a failure names
        self.serving = False  # it has said that it takes requests
        self.position = 0
        self.last_line = ""
        self._stepped = False
        self._began: float | None = None
        self._at: float | None = None
        self._dated_line = ""
        self._traceback: Traceback | None = None
        self._latest: Incident | None = None  # the exception that the next one may be chained to
        self._link = ""
        self._message: Incident | None = None  # the exception whose message may go on

    def step(self) -> None:
        self._stepped, self.finished = True, ""
        self._latest = self._message = self._traceback = None
        if not (self.incidents or self.notice or self.gave_up):
            return
        self.blamed_host = ""
        for incident in (*self.incidents, self.notice, self.gave_up):
            if incident:
                incident.steps_since += 1
        self.incidents = [
            incident
            for incident in self.incidents
            if incident.level == "fatal" and incident.steps_since <= _LATE_STEPS
        ]
        if self.gave_up and self.gave_up.steps_since > _LATE_STEPS:
            self.gave_up = None

    def read(self, line: str, at: float | None) -> None:
        self._at = at
        if not self.position:
            self._began = at
        self.position += 1
        if line[5:6] == " " or line[4:5] == "-":  # where glog and ISO timestamps have them
            self._dated_line = line
        if line[0] in " \t" or line.startswith("wandb: "):
            self._extend_last()
        if HEADER in line:
            if self._latest and ("Original " in line or "following error" in self.last_line):
                self._link = _CHILD
            self._traceback = Traceback(line, self.last_line)
            for part in tracebacks.unfolded(line):
                self.read(part, at)
        elif 'File "' in line and not (self._traceback or self._message):
            self._traceback = Traceback(line, self.last_line)
            self._traceback.read(line)
        elif not (self._traceback and self._read_traceback(self._traceback, line)):
            self._read_line(line)
            names_a_host = self.incidents and line.count("-w-") == 1
            if names_a_host and (host := re.search(_BLAMED_HOST, line)):
                self.blamed_host = host[1]
        self.last_line = line

    @property
    def under_way(self) -> bool:
        """Whether the program has got past its start, where only a mistake is likely to stop it."""
        lasted = 0.0 if self._at is None or self._began is None else self._at - self._began
        return self._stepped or lasted > _START_SECONDS

    @property
    def ends_in_traceback(self) -> bool:
        return self._traceback is not None and self._traceback.has_header

    def _extend_last(self) -> None:
        """Keep the last incident recent past its own stack, or wandb's closing lines."""
        last = self.incidents[-1] if self.incidents else None
        if last and last is not self._message and last.position == self.position - 1:
            last.position = self.position

    def _stamp(self, incident: Incident) -> Incident:
        incident.at, incident.logged_at = self._at, text.logged_at(self._dated_line)
        return incident

    def _read_traceback(self, traceback: Traceback, line: str) -> bool:
        result = traceback.read(line)
        if isinstance(result, Raised):
            self._traceback = None
            self._raised(result, line)
        elif traceback.strays > _STRAY_LINES:
            self._traceback = None
        return bool(result)

    def _read_line(self, line: str) -> None:
        if self._latest and "above exception" in line:
            self._link, self._message = line, None
            return
        words = words_of(line)
        named = "Error" in line or "xception" in line or "BrokenProcessPool" in line
        marked = _GAVE_UP in line or text.looks_troubled(line, words)
        hits = find(words, in_error=named or marked or self._message is not None)
        if self._message and self._continues(self._message, line, hits):
            return
        may_raise = named or (marked and ".errors." in line)
        raised = tracebacks.exception_in(line) if may_raise else None
        if hits and hits[0].rule is rules.HARMLESS and not raised:
            return
        if raised or hits or marked:
            self._classify(line, hits, raised)

    def _continues(self, incident: Incident, line: str, hits: list[Hit]) -> bool:
        # An exception group lists its members behind a bar.
        if 'File "' in line or (line.startswith("    ") and not hits and "| " not in line):
            incident.position = self.position
            return True
        since = self.position - incident.position
        if since == 1 and GOES_ON.search(line) and not any(mark in line for mark in _OTHERS):
            incident.level = "warning"
        if since > _MESSAGE_LINES or (
            text.level_of(line) and text.level_of(incident.evidence[-1]) == ""
        ):
            self._message = None
        elif _has_long_messages(incident):
            native_frame = "::" in line and line[0] in " \t" and "what()" not in line
            hits = matching.without_guesses(hits, line)
            hit = hits[0] if hits and not native_frame else None
            if not hit or (hit.rule.kind != "none" and hit.rule not in rules.NOTICES):
                incident.add_message(line, hit)
        return False

    def _classify(self, line: str, hits: list[Hit], raised: Raised | None) -> None:
        """Take in a line outside any traceback that has a phrase, an exception or a bad word."""
        level = text.level_of(line) or ("error" if line.startswith(_ERROR_OPENINGS) else "")
        gave_up, relayed = _GAVE_UP in line, text.relays_failure(line)
        failed = gave_up or relayed or level in ("fatal", "error")
        in_error = raised or failed or (not level and _says_error(line))
        thrown = raised is not None and line.startswith(raised.text)
        hits = matching.without_mentions(hits, line, grave=thrown or gave_up or level == "fatal")
        rule = next((hit.rule for hit in hits if in_error or not hit.needs_error), None)
        remark = hits and not (rule or level or text.COMPLAINTS.isdisjoint(words_of(line)))
        rule = hits[0].rule if remark else rule
        if rule is rules.BAD_SETTING and (level or gave_up):
            rule = None
        retried = level != "fatal" and GOES_ON.search(line) is not None
        if rule is rules.FINISHED and not raised:
            if "epoch " not in line.lower():
                self.finished = line
        elif rule is rules.SERVING and not raised:
            self._stepped = self.serving = True
        elif rule is rules.ROUTINE:
            return
        elif raised and not gave_up and rule not in rules.NOTICES:
            level = "warning" if retried or level == "info" else level or "error"
            self._raised(raised._replace(level=level), line)
        elif rule is not rules.HARMLESS and (rule or failed):
            rule = rule or (rules.GAVE_UP if gave_up else rules.UNEXPLAINED)
            level = _severity(rule, level, retried, relayed, bool(remark))
            incident = self._stamp(Incident(rule, line, level, self.position))
            if gave_up or "terminating training" in line:
                incident.level, self.gave_up = "error", incident
            self._keep(incident)

    def _raised(self, raised: Raised, line: str) -> None:
        link, self._link = self._link, ""
        raised = raised._replace(under_way=self.under_way)
        incident = Incident.of_exception(raised, line, self.position)
        if link == _CHILD and self._latest and self._latest in self.incidents:
            self._latest.unwrap(incident)
        elif link and link != _CHILD and self._latest:
            self._latest.chain(incident, while_handling="During handling" in link)
        else:
            self._latest = self._stamp(incident)
            if raised.level != "info":
                self._keep(incident)
        self._message = self._latest

    def _keep(self, incident: Incident) -> None:
        if incident.rule in rules.NOTICES:
            if not self.notice or self.notice.steps_since > _LATE_STEPS:
                self.notice = incident
        elif incident.rule is rules.ON_CPU:
            self.on_cpu = incident
        elif incident.rule.kind != "none":
            self.incidents.append(incident)
            if len(self.incidents) > _MAX_INCIDENTS:
                self.incidents.remove(self._most_expendable())

    def _most_expendable(self) -> Incident:
        """Pick the oldest warning or repeat. The first of each rule stays: causes come first."""
        seen = set()
        for incident in self.incidents:
            key = (incident.rule.title, incident.rule.action, incident.level)
            if incident.level == "warning" or key in seen:
                return incident
            seen.add(key)
        return self.incidents[-2]


def _severity(
    rule: rules.Rule, level: text.Level, retried: bool, relayed: bool, remark: bool
) -> text.Level:
    """Return how serious a line is, given the level that it was logged at."""
    if level == "fatal" or (rule is rules.CRASHED and level in ("", "error")):
        return "fatal"
    if relayed and rule is rules.DEVICE_MEMORY and not retried:
        return "error"  # an operation has failed of it
    if rule is rules.UNEXPLAINED or rule.strength == "hint":
        return "warning"  # healthy trainers log errors too
    return "warning" if retried or remark or level in ("warning", "info") else "error"


def _says_error(line: str) -> bool:
    """Whether a line with no level is an error's, as from a tool or in an excerpt."""
    start = line[:200].replace("Error)", "").lower()  # an aside names what it has caught
    return "error" in start or "failed" in start or "exception" in start


def _has_long_messages(incident: Incident) -> bool:
    """Whether its message may go on. What follows an ordinary one is someone else's output."""
    ordinary = incident.rule.kind == "user_error" and not incident.detail.endswith((":", "{", "."))
    return not ordinary or incident.exception in _TENSORFLOWS
