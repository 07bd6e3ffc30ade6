"""Say what each number of a line is, from its name and the words around it."""

import re

from tpudeck_agent.steps import names
from tpudeck_agent.steps.fields import PROSE, Field
from tpudeck_agent.steps.names import HELD_OUT, TRAINING, Counts
from tpudeck_agent.steps.reading import SCALES

_SETTINGS = re.compile(r"(?:^|/)(?:config|hparams|args|checkpoint|ckpt)/")
_PROCESS = re.compile(r"(?:^|_)(?:rank|process|pid|host|worker|device|thread|line|eta|v_num)$")
_AFTER_INDEX = re.compile(r"(?:\]|:) +(?:collection=\S+ )?[A-Za-z][^\s,:=]*(?: \w+)? ?[:=]? ?$")
_NOTE = re.compile(r" ?[(\[](\w+)[)\]]")  # "loss 3.2 (validation)"
_LOG_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARNING)\b")
REFERS = ("at", "for", "after", "in", "on", "@")


def classify(fields: list[Field], held_out: bool) -> list[Field]:
    """Fill in what each field means, and return those that are no part of the line's prefix.

    A word such as "eval" that is not inside a name holds up to the next "train".
    """
    found: list[Field] = []
    scoped = trained = False
    for each in fields:
        if _LOG_LEVEL.search(each.context):
            found = [n for n in found if n.counts or n.loss_rank is not None]  # less the prefix's
        words, before = each.words, found[-1] if found else None
        if not words and each.assigned and before and before.counts and before.lead in REFERS:
            words = before.context.split()[-3:-1]  # "train loss at step 5: 3.2"
        # The name of a run or a model, as in run=test, says nothing about the line.
        heading = re.sub(r"=[\w/.-]+", "", " ".join([each.context, *words[:-1]]).lower())
        last = names.normal(words[-1]) if words else ""
        counts = _counts(each, last, first=len(found) < 8 and not any(map(is_value, found)))
        after_loss = before is not None and before.loss_rank is not None
        if HELD_OUT.search(heading) or HELD_OUT.fullmatch(last) or _is_evaluations_counter(last):
            scoped = True
        elif after_loss and len(words) > 1 and TRAINING.search(heading):
            scoped = False
        name = "_".join(words).lstrip("._")
        if "/" in each.unit and (not words or len(words) > 2):  # "7.1 steps/s", after any prose
            name = each.unit
        normal = names.normal(name)
        in_prose = not each.assigned and each.lead in ("a", "the", "of", "is")
        rank = None if counts or in_prose else names.loss_rank(normal)
        if not _SETTINGS.search(name):
            each.name, each.normal, each.counts, each.loss_rank = name, normal, counts, rank
        note = _NOTE.match(each.after) if each.loss_rank is not None else None
        each.held_out = held_out or scoped or bool(HELD_OUT.search(each.normal))
        each.held_out |= bool(note and HELD_OUT.fullmatch(note[1].lower()))
        found.append(each)
        trained |= each.loss_rank is not None and not each.held_out
        if trained and HELD_OUT.search(each.normal):
            scoped = False  # in "loss 3 | val loss 4 | lr 0.1" it goes with one name only
    return found


def _counts(each: Field, last: str, first: bool) -> Counts | None:
    if each.unit not in ("", "it", "ba", *SCALES):
        return None
    before = each.words[-2].lower() if len(each.words) > 1 else each.lead
    if counts := names.counts(last, before):
        return Counts.STEPS if counts is Counts.AMOUNT and each.total is not None else counts
    if each.total is not None:
        is_date = each.after == " " and each.context.strip() in ("", "[")
        is_label = last in ("", "progress") or TRAINING.fullmatch(last) or HELD_OUT.fullmatch(last)
        return Counts.FRACTION if (is_label or "[" in each.opener) and not is_date else None
    if follows_epoch(each):
        return Counts.BATCHES
    if (last and each.opener != ":[") or not first or not _AFTER_INDEX.match(each.after):
        return None
    if each.after[0] == "]":
        return Counts.INDEX if each.opener.rstrip().endswith("[") else None
    return None if each.context.strip() else Counts.INDEX


def follows_epoch(each: Field) -> bool:
    """Whether it follows an unnamed epoch, as in "[2, 120] loss: 3.2"."""
    return each.context.strip() == "," and each.after.lower().startswith("] loss")


def _is_evaluations_counter(word: str) -> bool:
    owner, _, rest = word.partition("_")
    return bool(HELD_OUT.fullmatch(owner)) and rest in ("step", "batch", "iter")


def is_value(each: Field) -> bool:
    if not each.name or each.counts not in (None, Counts.EPOCHS, Counts.AMOUNT, Counts.BATCHES):
        return False
    if _PROCESS.search(each.normal) and "/" not in each.name and "_per_" not in each.normal:
        return False
    if TRAINING.fullmatch(each.normal) or (HELD_OUT.fullmatch(each.normal) and not each.assigned):
        return False
    # A duration such as 3h6m has lost its other digits.
    if each.unit and each.after[len(each.unit) :][:1].isdigit():
        return False
    return each.assigned or each.lead not in PROSE or each.loss_rank is not None
