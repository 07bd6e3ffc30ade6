"""Judge one exception by its class, its origin and whether training had begun."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import machine_signs as machine
from . import program_signs as program
from . import symptom_signs as symptom
from .frames import is_client
from .signs import Sign
from .tracebacks import Raised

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
_NO_FAILURE = (symptom.FINISHED, symptom.SERVING, program.BAD_SETTING, program.NAN_LOGGED)
# Words alone have not said what these are.
_OPEN = (None, symptom.RUNTIME_ERROR, program.BAD_INPUT)
_LOST_CONTACT = (symptom.CONNECTION_LOST, symptom.PEER_GONE, symptom.NEVER_JOINED)
_SUSPECTS = (program.EXCEPTION, program.BAD_INPUT, program.CHECKPOINTING, program.DATA_ENDED)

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
# Another process or an earlier attempt may be in the way, or the data may be half written.
_RACE = r"(?i)exists|\block|busy|unexpected(?:ly| end)|\bdied|corrupt|truncat|Empty$|EOF|Decode"


class Judgement(NamedTuple):
    sign: Sign
    suspected: bool  # it looks like a mistake, though one worker's word is not enough


def judge(raised: Raised, worded: Sign | None, *, stepped: bool) -> Judgement:
    """`worded` is the sign that the exception's text shows, if any."""
    worded = None if worded in _NO_FAILURE else worded
    sign = _from_origin(raised, worded, stepped=stepped) or _from_class(
        raised, worded, stepped=stepped
    )
    if sign.kind == "user_error" and raised.origin.importing and re.search(_DRIFT, raised.text):
        sign = machine.VERSIONS
    if sign is program.BAD_PROGRAM and stepped and _is_odd_record(raised):
        sign = program.EXCEPTION
    if raised.in_thread:
        # The trainer may well have outlived a side thread, and ended for another reason.
        return Judgement(program.EXCEPTION if sign is program.BAD_PROGRAM else sign, False)
    return Judgement(sign, sign in _SUSPECTS and _is_suspect(raised, sign, stepped=stepped))


def _from_origin(raised: Raised, worded: Sign | None, *, stepped: bool) -> Sign | None:
    """The sign, if the code that raised the exception says more than its words do."""
    origin, text = raised.origin, raised.text
    client = origin.client or is_client(text)
    if worded in _LOST_CONTACT or (worded in _OPEN and re.search(_TIMED_OUT, text)):
        return _lost_contact(raised, worded, client=client)
    if client and worded in (*_OPEN, program.CLIENT_TROUBLE):
        return _from_client(raised, worded, stepped=stepped)
    if worded is machine.CHIP_FAULT and re.search(_KERNEL_CHECK, text.partition("HLO:")[0]):
        return program.BAD_INPUT if stepped else program.BAD_PROGRAM
    compiling = origin.compiling or re.search(_COMPILER, text)
    if worded in _OPEN and (compiling or _REFUSAL.match(text)) and not _is_interrupted(raised):
        return program.BAD_PROGRAM
    if origin.checkpointing and worded is program.BAD_PROGRAM:
        restoring = not stepped and raised.name in ("ValueError", "RuntimeError")
        return program.WRONG_CHECKPOINT if restoring else None
    if origin.checkpointing and worded is program.BAD_INPUT:
        return program.CHECKPOINTING
    if worded is program.BROKEN_CHECKPOINT and _is_data(raised):
        return _from_class(raised, program.BAD_INPUT, stepped=stepped)
    return None


def _lost_contact(raised: Raised, worded: Sign | None, *, client: bool) -> Sign | None:
    """Say whom a broken connection or a timeout was with, unless that was another worker."""
    origin = raised.origin
    if client or re.search(_STORAGE, raised.text):
        return program.CLIENT_TROUBLE
    if origin.checkpointing and re.search(_TIMED_OUT, raised.text):
        return program.CHECKPOINT_STALLED
    if worded is symptom.CONNECTION_LOST and origin.between_processes:
        return symptom.CHILD_DIED
    if worded is symptom.CONNECTION_LOST and origin.loading_data:
        return program.CLIENT_TROUBLE
    return None


def _from_client(raised: Raised, worded: Sign | None, *, stepped: bool) -> Sign | None:
    """A client's exception is the service's fault, unless it says that the request was wrong."""
    if raised.name.endswith("NotFoundError") and (stepped or worded is program.CLIENT_TROUBLE):
        return program.CLIENT_TROUBLE
    if raised.name.endswith((*MISTAKES, *WRONG_TYPES)):
        return None
    if re.search(_BAD_REQUEST, raised.text):
        return program.BAD_INPUT if stepped else program.BAD_PROGRAM
    return program.CLIENT_TROUBLE


def _from_class(raised: Raised, worded: Sign | None, *, stepped: bool) -> Sign:
    name, text = raised.name, raised.text
    mistaken = name.endswith(MISTAKES)
    if worded is program.BAD_INPUT and mistaken and not stepped:
        return program.BAD_PROGRAM
    if worded:
        return worded
    if name.endswith(WRONG_TYPES):
        # None is often what a failed lookup or a lost race has returned.
        return program.EXCEPTION if "NoneType" in text else program.BAD_PROGRAM
    if re.search(_STATUS, text) and not raised.origin.checkpointing:
        return program.CLIENT_TROUBLE if re.search(_STORAGE, text) else symptom.RUNTIME_ERROR
    if _is_checkpoint(raised):
        return program.CHECKPOINTING
    prose = re.sub(r"\S*/\S*", "", name + text.partition(name)[2])
    if re.search(_OUTAGE, prose) or (not mistaken and re.search(_NETWORK, prose)):
        return program.CLIENT_TROUBLE
    return program.BAD_PROGRAM if mistaken and not stepped else program.EXCEPTION


def _is_suspect(raised: Raised, sign: Sign, *, stepped: bool) -> bool:
    name, origin = raised.name, raised.origin
    if sign is program.DATA_ENDED:
        return True
    if re.search(_RACE, raised.text) or _is_interrupted(raised):
        return False
    if sign is program.CHECKPOINTING:  # a file that is missing may be from a save cut short
        return origin.checkpointing and name.endswith(("ValueError", "KeyError", "AssertionError"))
    # A program's own RuntimeError may mean anything. A library's is a refusal to be used so.
    refused = origin.library and not origin.coordinating and "[Errno" not in raised.text
    if not stepped:
        return refused or name.endswith(WRONG_TYPES)
    from_outside = origin.loading_data or origin.client or "NotFound" in name
    return not from_outside and (name.endswith(MISTAKES) or (refused and name == "RuntimeError"))


def _is_odd_record(raised: Raised) -> bool:
    """Whether a loader has met a value of the wrong type, which may be in one record alone."""
    return raised.origin.loading_data and raised.name.endswith(WRONG_TYPES)


def _is_checkpoint(raised: Raised) -> bool:
    return raised.origin.checkpointing or _CHECKPOINT.search(raised.text) is not None


def _is_data(raised: Raised) -> bool:
    """Whether a damaged file holds data, which is stored in the same formats as checkpoints."""
    array_store = bool(raised.frame) and " driver" in raised.text  # tensorstore's word
    named = _is_checkpoint(raised) or re.search(r"(?i)checkpoint|ckpt|restore", raised.frame)
    return (raised.origin.loading_data or array_store) and not named


def _is_interrupted(raised: Raised) -> bool:
    """Whether the status is one that a runtime gives to sound work that it had to give up."""
    return (
        re.search(r"\b(?:ABORTED|CANCELLED|UNKNOWN|RESOURCE_EXHAUSTED):", raised.text) is not None
    )
