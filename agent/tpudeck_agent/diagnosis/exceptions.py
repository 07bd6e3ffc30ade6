"""Classify one exception by its class, its origin and whether training had begun."""

import re

from tpudeck_agent.diagnosis import rules
from tpudeck_agent.diagnosis.matching import find, without_mentions, words_of
from tpudeck_agent.diagnosis.rules import Rule
from tpudeck_agent.diagnosis.tracebacks import CLIENTS, Raised

# The endings of class names. Before the first step these come from the code or its settings.
# Later, chance plays a part.
MISTAKES = (
    "ValueError",
    "KeyError",
    "IndexError",
    "AssertionError",
    "NotFoundError",
    "InvalidArgumentError",
    "ZeroDivisionError",
    "ValidationError",
    "PermissionError",
    "PermissionDeniedError",
    "UsageError",
    "DirectoryError",
)
WRONG_TYPES = ("TypeError", "AttributeError")
# These packages define exceptions only to refuse a program or its settings.
_REFUSAL = re.compile(
    r"(?:jax|flax|jaxtyping|omegaconf|absl\.flags|draccus)\."
    r"(?![\w.]*(?:Runtime|checkify|StackTrace|Traceback))"
    r"|(?:\w+\.)*(?:\w*Tracer\w*|NonConcrete\w*|Scope\w*|Mosaic\w*|Lowering\w*)(?:Error|Exception)"
)
_NO_FAILURE = (rules.FINISHED, rules.SERVING, rules.BAD_SETTING, rules.NAN_LOGGED)
# Words alone have not said what these are.
_OPEN = (None, rules.RUNTIME_ERROR, rules.BAD_INPUT)
_LOST_CONTACT = (rules.CONNECTION_LOST, rules.PEER_GONE, rules.NEVER_JOINED)
_MAY_BE_MISTAKES = (rules.EXCEPTION, rules.BAD_INPUT, rules.CHECKPOINTING, rules.DATA_ENDED)

_CHECKPOINT = re.compile(r"(?i)(?<!gradient[ _])(?:checkpoints?(?![a-z_])|\bckpt)")
_STATUS = r"(?i)(?:Runtime|Value)Error: (?:internal|unknown|aborted|cancelled|failed.precond\w+):"
_COMPILER = (
    r"(?i)compil(?:e|ation) (?:fail|permanent|error)|failed to (?:compile|lower|legalize)"
    r"|\bmlir\b|xla/service/(?:hlo|spmd)|torch_xla/csrc/(?:aten_|ops/|tensor_methods|\w*lower)"
)
# A core also halts when one of a kernel's own checks fails. The operation's name follows "HLO:".
_KERNEL_CHECK = r"(?i)\b(?:mosaic|pallas|bounds ?check)"
# What a package raises when another is not the version that it was written for.
_DRIFT = r"AttributeError|TypeError|ImportError: cannot import|ModuleNotFoundError: .{0,40}'\w+\."
_STORAGE = r"\b(?:gs|s3|hf)://|\[Errno \d+\] [\w /]+: '/"
_TIMED_OUT = r"(?i)timed out|deadline.exceeded|TimeoutError"
_BAD_REQUEST = (
    r"(?i)(?<![\w./:=-])4(?:00|04|05|13|22)(?![\w/-])|not.?found|not.exist|invalid|bad.?request"
)
_OUTAGE = r"(?i)timed out|temporar(?:il)y"
_NETWORK = r"(?i)timeout|unavailable|retries|connect(?:ion)?\b|socket|\b(?:down|up)load(?!ed)"
# A runtime gives these statuses to sound work that it had to give up.
_GIVEN_UP = r"\b(?:ABORTED|CANCELLED|UNKNOWN|RESOURCE_EXHAUSTED):"
# Another process or an earlier attempt may be in the way, or the data may be half written.
_RACE = r"(?i)exists|\block|busy|unexpected(?:ly| end)|\bdied|corrupt|truncat|Empty$|EOF|Decode"


def classify(raised: Raised) -> tuple[Rule, bool]:
    """Return its rule, and whether it is a mistake provided that every worker makes it."""
    hits = without_mentions(find(words_of(raised.text)), raised.text, grave=True)
    worded = hits[0].rule if hits and hits[0].rule not in _NO_FAILURE else None
    rule = _from_origin(raised, worded) or _from_class(raised, worded)
    if rule.kind == "user_error" and raised.origin.importing and re.search(_DRIFT, raised.text):
        rule = rules.VERSIONS
    # A value of the wrong type in a loader may be in one record alone.
    odd_record = raised.origin.loading_data and raised.name.endswith(WRONG_TYPES)
    # The trainer may well have outlived a side thread, and ended for another reason.
    if rule is rules.BAD_PROGRAM and (raised.in_thread or (raised.under_way and odd_record)):
        rule = rules.EXCEPTION
    possible = not raised.in_thread and rule in _MAY_BE_MISTAKES
    return rule, possible and _is_likely_mistake(raised, rule)


def _from_origin(raised: Raised, worded: Rule | None) -> Rule | None:
    """Return a rule if its origin says more than its words, whose rule is `worded`."""
    origin, text = raised.origin, raised.text
    client = origin.client or bool(CLIENTS.match(text))
    if worded in _LOST_CONTACT or (worded in _OPEN and re.search(_TIMED_OUT, text)):
        return _lost_contact(raised, worded, client=client)
    if client and worded in (*_OPEN, rules.CLIENT_TROUBLE):
        return _from_client(raised, worded)
    if worded is rules.CHIP_FAULT and re.search(_KERNEL_CHECK, text.partition("HLO:")[0]):
        return rules.BAD_INPUT if raised.under_way else rules.BAD_PROGRAM
    compiling = origin.compiling or re.search(_COMPILER, text)
    if worded in _OPEN and (compiling or _REFUSAL.match(text)) and not re.search(_GIVEN_UP, text):
        return rules.BAD_PROGRAM
    if origin.checkpointing and worded is rules.BAD_PROGRAM:
        restoring = not raised.under_way and raised.name in ("ValueError", "RuntimeError")
        return rules.WRONG_CHECKPOINT if restoring else None
    if origin.checkpointing and worded is rules.BAD_INPUT:
        return rules.CHECKPOINTING
    if worded is rules.BROKEN_CHECKPOINT and _is_data(raised):
        return _from_class(raised, rules.BAD_INPUT)
    return None


def _lost_contact(raised: Raised, worded: Rule | None, *, client: bool) -> Rule | None:
    """Say whom a broken connection or a timeout was with, unless that was another worker."""
    origin = raised.origin
    if client or re.search(_STORAGE, raised.text):
        return rules.CLIENT_TROUBLE
    if origin.checkpointing and re.search(_TIMED_OUT, raised.text):
        return rules.CHECKPOINT_STALLED
    if worded is rules.CONNECTION_LOST and origin.between_processes:
        return rules.CHILD_DIED
    if worded is rules.CONNECTION_LOST and origin.loading_data:
        return rules.CLIENT_TROUBLE
    return None


def _from_client(raised: Raised, worded: Rule | None) -> Rule | None:
    """Blame the service for a client's exception, unless that says that the request was wrong."""
    not_found = raised.name.endswith("NotFoundError")
    if not_found and (raised.under_way or worded is rules.CLIENT_TROUBLE):
        return rules.CLIENT_TROUBLE
    if raised.name.endswith((*MISTAKES, *WRONG_TYPES)):
        return None
    if re.search(_BAD_REQUEST, raised.text):
        return rules.BAD_INPUT if raised.under_way else rules.BAD_PROGRAM
    return rules.CLIENT_TROUBLE


def _from_class(raised: Raised, worded: Rule | None) -> Rule:
    name, text = raised.name, raised.text
    mistaken = name.endswith(MISTAKES)
    if worded is rules.BAD_INPUT and mistaken and not raised.under_way:
        return rules.BAD_PROGRAM
    if worded:
        return worded
    if name.endswith(WRONG_TYPES):
        # None is often what a failed lookup or a lost race has returned.
        return rules.EXCEPTION if "NoneType" in text else rules.BAD_PROGRAM
    if re.search(_STATUS, text) and not raised.origin.checkpointing:
        return rules.CLIENT_TROUBLE if re.search(_STORAGE, text) else rules.RUNTIME_ERROR
    if _is_checkpoint(raised):
        return rules.CHECKPOINTING
    prose = re.sub(r"\S*/\S*", "", name + text.partition(name)[2])
    if re.search(_OUTAGE, prose) or (not mistaken and re.search(_NETWORK, prose)):
        return rules.CLIENT_TROUBLE
    return rules.BAD_PROGRAM if mistaken and not raised.under_way else rules.EXCEPTION


def _is_likely_mistake(raised: Raised, rule: Rule) -> bool:
    name, origin = raised.name, raised.origin
    if rule is rules.DATA_ENDED:
        return True
    if re.search(_RACE, raised.text) or re.search(_GIVEN_UP, raised.text):
        return False
    if rule is rules.CHECKPOINTING:  # a file that is missing may be from a save cut short
        return origin.checkpointing and name.endswith(("ValueError", "KeyError", "AssertionError"))
    # A program's own RuntimeError may mean anything. A library's is a refusal to be used so.
    refused = origin.library and not origin.coordinating and "[Errno" not in raised.text
    if not raised.under_way:
        return refused or name.endswith(WRONG_TYPES)
    from_outside = origin.loading_data or origin.client or "NotFound" in name
    return not from_outside and (name.endswith(MISTAKES) or (refused and name == "RuntimeError"))


def _is_checkpoint(raised: Raised) -> bool:
    return raised.origin.checkpointing or _CHECKPOINT.search(raised.text) is not None


def _is_data(raised: Raised) -> bool:
    """Whether a damaged file holds data, which is stored in the same formats as checkpoints."""
    array_store = bool(raised.frame) and " driver" in raised.text  # tensorstore's word
    named = _is_checkpoint(raised) or re.search(r"(?i)checkpoint|ckpt|restore", raised.frame)
    return (raised.origin.loading_data or array_store) and not named
