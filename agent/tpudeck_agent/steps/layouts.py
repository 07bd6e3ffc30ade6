"""Decide, once for each shape of line, which number is the step, which the loss, and so on."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from . import names, tokens
from .meanings import (
    OTHER_BUSINESS,
    REFERS,
    SCALES,
    Meaning,
    follows_epoch,
    is_other_business,
    is_value,
    meanings,
)
from .names import HELD_OUT, TRAINING, Counts
from .reading import count, number, rate, steps_a_second
from .tokens import Field

_LABEL = re.compile(rf"(?<![\w/])(?:collection|{'|'.join(tokens.LABEL_KEYS)}) ?[=:] ?([\w/]+)")
_WORD = re.compile(r"(?<![\w=./-])[a-z]{2,}(?![\w=./-])")
_ITEM = re.compile(r"\bStep \0[:.*]")
_TOTAL = re.compile(r"^(?:train_)?(?:total|max|num_train)_(?:steps|iters)$")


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
    listed: bool = False  # it could be an item of a list: "Step 2: the loss is ..."
    numbered: bool = False  # an unnamed epoch stands just before its counter

    def read_step(self, numbers: list[str]) -> int | None:
        if self.counter is None:
            return None
        text = numbers[self.counter.at]
        if not self.rounded:
            return count(text)
        value = rate(text)
        return None if value is None else count(f"{value * SCALES[self.counter.unit]:.0f}")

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
    found = meanings(tokens.fields(text), held_out=bool(HELD_OUT.search(labels)))
    counters = [n for n in found if n.counts and n.field.at != no_counter]
    counter = max(counters, key=_preference, default=None)
    losses = [n for n in found if n.loss_rank is not None and not n.held_out]
    loss = min(losses, key=lambda n: n.loss_rank or 0, default=None)
    subject = max((n.field.at for n in (counter, loss) if n), default=0) if loss else len(gaps)
    if OTHER_BUSINESS.search(labels) or any(
        is_other_business(n) for n in found if n.field.at <= subject
    ):
        return None

    result = Layout(record="{" in text)
    measured = [n for n in found if n is not counter and is_value(n)]
    # "step 5 | val_loss 3.3 | lr 0.1" is an evaluation's line too.
    result.held_out = not loss and any(n.held_out for n in (*measured, counter) if n)
    for each in measured:
        unmarked = each.held_out and not HELD_OUT.search(each.normal) and each.normal != "epoch"
        name = f"eval_{each.name}" if unmarked else each.name
        result.values.setdefault(name, (each.field.at, SCALES.get(each.field.unit, 1.0)))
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
        result.rounded = counter.field.unit in SCALES
        result.refers = counter.field.lead in REFERS
        result.source = f"{counter.normal} {result.loss_name or next(iter(result.values), '')}"
        result.numbered = follows_epoch(counter.field) or any(
            n.field.at == counter.field.at - 1 and TRAINING.fullmatch(n.normal) for n in found
        )
        result.own_counter = _counts_its_own(counter)
        result.training = _shows_training(result, counter, found, measured)
        result.listed = result.training and bool(_ITEM.search(text))
        if counter.counts is Counts.EPOCHS:
            result.values[counter.name] = counter.field.at, 1.0
        if any(names.REWARD.search(n.normal) for n in measured) and not counter.held_out:
            result.held_out = False  # many RL loops print nothing but their evaluations
    return result


def _preference(counter: Meaning) -> tuple[int, int]:
    counts, each = counter.counts or 0, counter.field
    if counts is Counts.FRACTION:
        # In [3/90][40/1250] the second counts steps.
        return counts, int(each.context.startswith("]") and not each.words)
    if counts is Counts.BATCHES and each.total is None:
        return Counts.FRACTION, -1  # "batch 32" is as often a size
    return counts, int("iter" not in counter.normal)  # beside a step, it counts microbatches


def _counts_its_own(counter: Meaning) -> bool:
    words = counter.field.words
    after_eval = len(words) > 1 and bool(HELD_OUT.search(words[-2].lower()))
    return after_eval or (counter.field.total is not None and counter.held_out)


def _find_rate(result: Layout, measured: list[Meaning]) -> None:
    for each in measured:
        if unit := names.rate_unit(each.normal) or names.rate_unit(names.normal(each.field.unit)):
            result.rate, result.unit = each.field.at, unit
            result.rate_factor = SCALES.get(each.field.unit, 1.0)
            return
    for each in measured:
        if names.is_step_time(each.normal, each.field.unit):
            result.rate, result.unit = each.field.at, "steps/s"
            result.time_unit = "ms" if "ms" in (each.field.unit, each.field.opener) else "s"
            return


def _shows_training(
    result: Layout, counter: Meaning, found: list[Meaning], measured: list[Meaning]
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
