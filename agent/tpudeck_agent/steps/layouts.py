"""Decide, once for each shape of line, which number is the step, which the loss, and so on."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from . import names, tokens
from .names import HELD_OUT, TRAINING, Counts
from .reading import count, number, rate, steps_a_second
from .tokens import Field

_OTHER_BUSINESS = re.compile(
    r"error\b|exception\b|checkpoint(?![\w/]{0,60}\.py)|\bckpt|\bsav(?:e|ed|ing)\b|\bresum|\brestor"
    r"|\bbest\b|(?<![\w/-])config\b(?!\.py)|config\("
    r"|hparam|namespace\(|\bdownload|\btokeniz|(?:^| )--[a-z]"
)
_LABEL = re.compile(rf"(?<![\w/])(?:collection|{'|'.join(tokens.LABEL_KEYS)}) ?[=:] ?([\w/]+)")
_SETTINGS = re.compile(r"(?:^|/)(?:config|hparams|args|checkpoint|ckpt)/")
_PROCESS = re.compile(r"(?:^|_)(?:rank|process|pid|host|worker|device|thread|line|eta|v_num)$")
_AFTER_INDEX = re.compile(r"(?:\]|:) +(?:collection=\S+ )?[A-Za-z][^\s,:=]*(?: \w+)? ?[:=]? ?$")
_WORD = re.compile(r"(?<![\w=./-])[a-z]{2,}(?![\w=./-])")
_TOTAL = re.compile(r"^(?:train_)?(?:total|max|num_train)_(?:steps|iters)$")
_LOG_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARNING)\b")
_REFERS = ("at", "for", "after", "in", "on", "@")
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}


@dataclass
class Layout:
    """Each `int` but the ranks is a place among the line's numbers."""

    counter: Field | None = None
    counts: Counts | None = None
    source: str = ""  # tells this kind of line from others with the same counter
    total: int | None = None
    epoch: int | None = None
    loss: int | None = None
    loss_name: str = ""
    loss_rank: int = 0
    rate: int | None = None
    unit: str = ""  # of the rate
    rate_factor: float = 1.0
    time_unit: str = ""  # if the rate is given as a step's time
    values: dict[str, tuple[int, float]] = field(default_factory=dict)  # with a factor each
    held_out: bool = False  # the whole line is an evaluation's
    own_counter: bool = False  # and its counter counts that evaluation's batches
    estimate: bool = False  # its "train loss" is an evaluation on training data, as in nanoGPT
    training: bool = False  # it shows by itself that its counter counts training steps
    terse: bool = False  # names and numbers, and hardly another word
    record: bool = False
    rounded: bool = False  # its counter is given in thousands or millions
    refers: bool = False  # it speaks of a step: "loss at step 5"
    numbered: bool = False  # an unnamed epoch stands just before its counter

    def read_step(self, numbers: list[str]) -> int | None:
        if self.counter is None:
            return None
        text = numbers[self.counter.at]
        if not self.rounded:
            return count(text)
        value = rate(text)
        return None if value is None else count(f"{value * _SCALES[self.counter.unit]:.0f}")

    def read_values(self, numbers: list[str]) -> dict[str, float]:
        try:
            return {name: float(numbers[at]) * by for name, (at, by) in self.values.items()}
        except ValueError:  # thousands' commas, or a time of day
            read = ((name, number(numbers[at]), by) for name, (at, by) in self.values.items())
            return {name: value * by for name, value, by in read if value is not None}

    def read_rate(self, numbers: list[str]) -> float | None:
        if self.rate is None:
            return None
        given = numbers[self.rate]
        if self.time_unit:
            return steps_a_second(given, self.time_unit)
        return None if (value := rate(given)) is None else value * self.rate_factor


@dataclass
class _Named:
    field: Field
    name: str  # as it is shown
    normal: str
    held_out: bool
    counts: Counts | None
    loss_rank: int | None


def parse(text: str, lower: str) -> tuple[Layout | None, list[str]]:
    """A line's layout and numbers. No layout if it is about settings, a checkpoint or an error."""
    gaps, numbers = tokens.split(text, lower)
    layout = layout_of(gaps) if numbers else None
    counter = layout.counter if layout and layout.counts is not Counts.EPOCHS else None
    if (
        layout
        and counter
        and not numbers[counter.at].isdigit()
        and layout.read_step(numbers) is None
    ):
        layout = layout_of(gaps, counter.at)  # "batch: 0.25" is a duration
    return layout, numbers


@lru_cache(maxsize=1024)
def layout_of(gaps: tuple[str, ...], no_counter: int | None = None) -> Layout | None:
    text = tokens.outline(gaps)
    labels = " ".join(_LABEL.findall(text.lower()))
    found = _name_all(tokens.fields(text), held_out=bool(HELD_OUT.search(labels)))
    counters = [n for n in found if n.counts and n.field.at != no_counter]
    counter = max(counters, key=_preference, default=None)
    losses = [n for n in found if n.loss_rank is not None and not n.held_out]
    loss = min(losses, key=lambda n: n.loss_rank or 0, default=None)
    subject = max((n.field.at for n in (counter, loss) if n), default=0) if loss else len(gaps)
    if _OTHER_BUSINESS.search(labels) or any(
        _is_other_business(n) for n in found if n.field.at <= subject
    ):
        return None

    result = Layout(
        record="{" in text,
    )
    measured = [n for n in found if n is not counter and _is_value(n)]
    # "step 5 | val_loss 3.3 | lr 0.1" is an evaluation's line too.
    result.held_out = not loss and any(n.held_out for n in (*measured, counter) if n)
    for each in measured:
        unmarked = each.held_out and not HELD_OUT.search(each.normal) and each.normal != "epoch"
        name = f"eval_{each.name}" if unmarked else each.name
        result.values.setdefault(name, (each.field.at, _SCALES.get(each.field.unit, 1.0)))
    result.epoch = next((n.field.at for n in found if n.counts is Counts.EPOCHS), None)
    if loss:
        result.loss, result.loss_name = loss.field.at, loss.name
        result.loss_rank = loss.loss_rank or 0
        result.estimate = [n.normal for n in found[-3:]] == ["step", "train_loss", "val_loss"]
        result.estimate &= len(loss.field.words) > 1
    _find_rate(result, [n for n in measured if not n.held_out])
    words = _WORD.findall(" ".join(n.field.context for n in found).lower())
    words += _WORD.findall(found[-1].field.after.lower()) if found else []
    result.terse = len(words) <= 2 and all(
        n.field.assigned or n.loss_rank is not None for n in measured
    )
    if counter:
        result.counter, result.counts = counter.field, counter.counts
        named_total = next((n.field.at for n in found if _TOTAL.search(n.normal)), None)
        result.total = named_total if counter.field.total is None else counter.field.total
        result.rounded = counter.field.unit in _SCALES
        result.refers = counter.field.lead in _REFERS
        result.source = f"{counter.normal} {result.loss_name or next(iter(result.values), '')}"
        result.numbered = _follows_epoch(counter.field) or any(
            n.field.at == counter.field.at - 1 and TRAINING.fullmatch(n.normal) for n in found
        )
        result.own_counter = _counts_its_own(counter)
        result.training = _shows_training(result, counter, found, measured)
        if counter.counts is Counts.EPOCHS:
            result.values[counter.name] = counter.field.at, 1.0
        if any(names.REWARD.search(n.normal) for n in measured) and not counter.held_out:
            result.held_out = False  # many RL loops print nothing but their evaluations
    return result


def _name_all(fields: list[Field], held_out: bool) -> list[_Named]:
    """A word such as "eval" that is not inside a name holds up to the next "train"."""
    found: list[_Named] = []
    scoped = trained = False
    for each in fields:
        if _LOG_LEVEL.search(each.context):
            found = [n for n in found if n.counts or n.loss_rank is not None]  # less the prefix's
        words, before = each.words, found[-1] if found else None
        if (
            not words
            and each.assigned
            and before
            and before.counts
            and before.field.lead in _REFERS
        ):
            words = before.field.context.split()[-3:-1]  # "train loss at step 5: 3.2"
        # The name of a run or a model, as in run=test, says nothing about the line.
        heading = re.sub(r"=[\w/.-]+", "", " ".join([each.context, *words[:-1]]).lower())
        last = names.normal(words[-1]) if words else ""
        counts = _counts(each, last, first=len(found) < 8 and not any(map(_is_value, found)))
        if HELD_OUT.search(heading) or HELD_OUT.fullmatch(last) or _is_evaluations_counter(last):
            scoped = True
        elif (
            TRAINING.search(heading) and len(words) > 1 and before and before.loss_rank is not None
        ):
            scoped = False
        name = "_".join(words).lstrip("._")
        if "/" in each.unit and (not words or len(words) > 2):  # "7.1 steps/s", after any prose
            name = each.unit
        normal = names.normal(name)
        in_prose = not each.assigned and each.lead in ("a", "the", "of", "is")
        rank = None if counts or in_prose else names.loss_rank(normal)
        if _SETTINGS.search(name):
            name, normal, counts, rank = "", "", None, None
        is_held_out = held_out or scoped or bool(HELD_OUT.search(normal))
        found.append(_Named(each, name, normal, is_held_out, counts, rank))
        trained |= rank is not None and not is_held_out
        if trained and HELD_OUT.search(normal):
            scoped = False  # in "loss 3 | val loss 4 | lr 0.1" it goes with one name only
    return found


def _preference(counter: _Named) -> tuple[int, int]:
    counts, each = counter.counts or 0, counter.field
    if counts is Counts.FRACTION:
        # In [3/90][40/1250] the second counts steps.
        return counts, int(each.context.startswith("]") and not each.words)
    if counts is Counts.BATCHES and each.total is None:
        return Counts.FRACTION, -1  # "batch 32" is as often a size
    return counts, int("iter" not in counter.normal)  # beside a step, it counts microbatches


def _counts(each: Field, last: str, first: bool) -> Counts | None:
    if each.unit not in ("", "it", "ba", *_SCALES):
        return None
    before = each.words[-2].lower() if len(each.words) > 1 else each.lead
    if counts := names.counts(last, before):
        return Counts.STEPS if counts is Counts.AMOUNT and each.total is not None else counts
    if each.total is not None:
        is_date = each.after == " " and each.context.strip() in ("", "[")
        is_free = (
            not last or TRAINING.fullmatch(last) or HELD_OUT.fullmatch(last) or "[" in each.opener
        )
        return Counts.FRACTION if (is_free or last == "progress") and not is_date else None
    if _follows_epoch(each):
        return Counts.BATCHES
    if (last and each.opener != ":[") or not first or not _AFTER_INDEX.match(each.after):
        return None
    opened = (
        each.opener.rstrip().endswith("[") if each.after[0] == "]" else not each.context.strip()
    )
    return Counts.INDEX if opened else None


def _follows_epoch(each: Field) -> bool:
    """As in "[2, 120] loss: 3.2"."""
    return each.context.strip() == "," and each.after.lower().startswith("] loss")


def _is_evaluations_counter(word: str) -> bool:
    owner, _, rest = word.partition("_")
    return bool(HELD_OUT.fullmatch(owner)) and rest in ("step", "batch", "iter")


def _counts_its_own(counter: _Named) -> bool:
    words = counter.field.words
    after_eval = len(words) > 1 and bool(HELD_OUT.search(words[-2].lower()))
    return after_eval or (counter.field.total is not None and counter.held_out)


def _is_other_business(each: _Named) -> bool:
    heading = " ".join([each.field.context, *each.field.words[:-1]]).lower()
    return bool(_OTHER_BUSINESS.search(heading))


def _is_value(each: _Named) -> bool:
    if not each.name or each.counts not in (None, Counts.EPOCHS, Counts.AMOUNT, Counts.BATCHES):
        return False
    if _PROCESS.search(each.normal) and "/" not in each.name and "_per_" not in each.normal:
        return False
    if TRAINING.fullmatch(each.normal) or (
        HELD_OUT.fullmatch(each.normal) and not each.field.assigned
    ):
        return False
    # A duration such as 3h6m has lost its other digits.
    if each.field.unit and each.field.after[len(each.field.unit) :][:1].isdigit():
        return False
    return each.field.assigned or each.field.lead not in tokens.PROSE or each.loss_rank is not None


def _find_rate(result: Layout, measured: list[_Named]) -> None:
    for each in measured:
        if unit := names.rate_unit(each.normal) or names.rate_unit(names.normal(each.field.unit)):
            result.rate, result.unit = each.field.at, unit
            result.rate_factor = _SCALES.get(each.field.unit, 1.0)
            return
    for each in measured:
        if names.is_step_time(each.normal, each.field.unit):
            result.rate, result.unit = each.field.at, "steps/s"
            result.time_unit = "ms" if "ms" in (each.field.unit, each.field.opener) else "s"
            return


def _shows_training(
    result: Layout, counter: _Named, found: list[_Named], measured: list[_Named]
) -> bool:
    """A number after the word "step" proves nothing: builds and tutorials have steps too."""
    rewarded = any(names.REWARD.search(n.normal) for n in measured)
    if result.loss is not None and result.loss_rank < 2:
        return True
    if sum(names.is_setting(n.normal) for n in measured) > 1:
        return False
    if counter.normal.endswith("s") and counter.field.total is None:  # "steps: 900"
        return rewarded or (result.loss_rank == 2 and counter.counts is Counts.ALL_STEPS)
    if result.loss is not None or rewarded:
        return True
    if counter.counts is Counts.FRACTION:
        return any(n.field.unit == "steps/s" for n in measured)
    if counter.counts in (Counts.EPOCHS, Counts.BATCHES) or result.refers:
        return False
    if result.rate is not None or any(names.is_measure(n.normal) for n in measured):
        return True
    if counter.field.total is not None and re.match(r" ?[\[(]?$", counter.field.after):
        following = [n.field.unit for n in found if n.field.at == counter.field.total + 1]
        return following == ["%"] and "step" in counter.normal  # "Steps:450/9000 [5.0%]"
    heading = f"{counter.field.context} {' '.join(counter.field.words[:-1])}".lower()
    return bool(re.search(r"(?:^|finished |completed |\] )train(?:ing)?:? *$", heading.strip()))
