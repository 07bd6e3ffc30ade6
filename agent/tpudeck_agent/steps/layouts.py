"""Decide, once for each shape of line, which number is the step, which the loss, and so on."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from tpudeck_agent.steps import fields, names
from tpudeck_agent.steps.fields import Field
from tpudeck_agent.steps.meanings import REFERS, classify, follows_epoch, is_value
from tpudeck_agent.steps.names import HELD_OUT, TRAINING, Counts
from tpudeck_agent.steps.reading import SCALES, count, number, rate, steps_a_second

_NOT_TRAINING = re.compile(
    r"error\b|exception\b|checkpoint(?![\w/]{0,60}\.py)|\bckpt|\bsav(?:e|ed|ing)\b|\bresum|\brestor"
    r"|\bbest\b|(?<![\w/-])config\b(?!\.py)|config\("
    r"|hparam|namespace\(|\bdownload|\btokeniz|(?:^| )--[a-z]"
)
_LABEL = re.compile(rf"(?<![\w/])(?:collection|{'|'.join(fields.LABEL_KEYS)}) ?[=:] ?([\w/]+)")
_WORD = re.compile(r"(?<![\w=./-])[a-z]{2,}(?![\w=./-])")
_TRAIN_HEADING = re.compile(r"(?:^|finished |completed |\] )train(?:ing)?:? *$")
_ITEM = re.compile(r"\bStep \0[:.*]")
_TOTAL = re.compile(r"^(?:train_)?(?:total|max|num_train)_(?:steps|iters)$")


@dataclass
class Layout:
    """What one shape of line holds. Each `int` but the ranks is a place among its numbers."""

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
    by_trainer: bool = False  # a dict with an epoch, as Hugging Face's Trainer prints
    rounded: bool = False  # its counter is given in thousands or millions
    refers: bool = False  # it speaks of a step: "loss at step 5"
    listed: bool = False  # it could be an item of a list: "Step 2: the loss is ..."
    numbered: bool = False  # an unnamed epoch stands just before its counter


class Line:
    """The numbers of one line, read by its layout."""

    def __init__(self, layout: Layout, numbers: list[str], with_values: bool) -> None:
        self.layout, self.numbers, self.step = layout, numbers, None
        self.held: dict[str, float] = {}  # values that wait for its counter to prove to be a step
        self.values = self._read_values() if with_values else {}
        if (counter := layout.counter) and not layout.rounded:
            self.step = count(numbers[counter.at])
        elif counter and (value := rate(numbers[counter.at])) is not None:
            self.step = count(f"{value * SCALES[counter.unit]:.0f}")

    def _read_values(self) -> dict[str, float]:
        places, numbers = self.layout.values.items(), self.numbers
        try:
            return {name: float(numbers[at]) * by for name, (at, by) in places}
        except ValueError:  # thousands' commas, or a time of day
            read = ((name, number(numbers[at]), by) for name, (at, by) in places)
            return {name: value * by for name, value, by in read if value is not None}

    def rate(self) -> float | None:
        layout = self.layout
        given = None if layout.rate is None else self.numbers[layout.rate]
        if layout.time_unit:
            return steps_a_second(given, layout.time_unit)
        return None if (value := rate(given)) is None else value * layout.rate_factor


def parse(text: str, lower: str, with_values: bool) -> Line | None:
    """Read a line's numbers. None if it has none, or is about settings, a save or an error."""
    gaps, numbers = fields.split(text, lower)
    if not (numbers and (layout := layout_of(gaps))):
        return None
    line = Line(layout, numbers, with_values)
    counter = None if layout.counts is Counts.EPOCHS else layout.counter
    if line.step is not None or not counter or numbers[counter.at].isdigit():
        return line
    layout = layout_of(gaps, counter.at)  # "batch: 0.25" is a duration
    return Line(layout, numbers, with_values) if layout else None


@lru_cache(maxsize=1024)
def layout_of(gaps: tuple[str, ...], no_counter: int | None = None) -> Layout | None:
    text = fields.outline(gaps)
    labels = " ".join(_LABEL.findall(text.lower()))
    found = classify(fields.fields_in(text), held_out=bool(HELD_OUT.search(labels)))
    counters = [n for n in found if n.counts and n.at != no_counter]
    counter = max(counters, key=_preference, default=None)
    losses = [n for n in found if n.loss_rank is not None and not n.held_out]
    loss = min(losses, key=lambda n: n.loss_rank or 0, default=None)
    subject = max((n.at for n in (counter, loss) if n), default=0) if loss else len(gaps)
    if any(map(_NOT_TRAINING.search, (labels, *(n.heading for n in found if n.at <= subject)))):
        return None

    result = Layout()
    measured = [n for n in found if n is not counter and is_value(n)]
    # "step 5 | val_loss 3.3 | lr 0.1" is an evaluation's line too.
    result.held_out = not loss and any(n.held_out for n in (*measured, counter) if n)
    for each in measured:
        unmarked = each.held_out and not HELD_OUT.search(each.normal) and each.normal != "epoch"
        name = f"eval_{each.name}" if unmarked else each.name
        result.values.setdefault(name, (each.at, SCALES.get(each.unit, 1.0)))
    result.epoch = next((n.at for n in found if n.counts is Counts.EPOCHS), None)
    result.by_trainer = "{" in text and result.epoch is not None
    if loss:
        result.loss, result.loss_name = loss.at, loss.name
        result.loss_rank = loss.loss_rank or 0
        result.estimate = [n.normal for n in found[-3:]] == ["step", "train_loss", "val_loss"]
        result.estimate &= len(loss.words) > 1
    _find_rate(result, [n for n in measured if not n.held_out])
    words = _WORD.findall(" ".join(n.context for n in found).lower())
    words += _WORD.findall(found[-1].after.lower()) if found else []
    result.terse = len(words) <= 2 and all(n.assigned or n.loss_rank is not None for n in measured)
    if counter:
        _describe_counter(result, counter, found, measured)
        result.listed = result.training and bool(_ITEM.search(text))
    return result


def _describe_counter(
    result: Layout, counter: Field, found: list[Field], measured: list[Field]
) -> None:
    result.counter, result.counts = counter, counter.counts
    named_total = next((n.at for n in found if _TOTAL.search(n.normal)), None)
    result.total = named_total if counter.total is None else counter.total
    result.rounded = counter.unit in SCALES
    result.refers = counter.lead in REFERS
    result.source = f"{counter.normal} {result.loss_name or next(iter(result.values), '')}"
    result.numbered = follows_epoch(counter) or any(
        n.at == counter.at - 1 and TRAINING.fullmatch(n.normal) for n in found
    )
    after_eval = len(counter.words) > 1 and bool(HELD_OUT.search(counter.words[-2].lower()))
    result.own_counter = after_eval or (counter.total is not None and counter.held_out)
    result.training = _shows_training(result, counter, found, measured)
    if counter.counts is Counts.EPOCHS:
        result.values[counter.name] = counter.at, 1.0
    if any(names.REWARD.search(n.normal) for n in measured) and not counter.held_out:
        result.held_out = False  # many RL loops print nothing but their evaluations


def _preference(counter: Field) -> tuple[int, int]:
    counts = counter.counts or 0
    if counts is Counts.FRACTION:
        # In [3/90][40/1250] the second counts steps.
        return counts, int(counter.context.startswith("]") and not counter.words)
    if counts is Counts.BATCHES and counter.total is None:
        return Counts.FRACTION, -1  # "batch 32" is as often a size
    return counts, int("iter" not in counter.normal)  # beside a step, it counts microbatches


def _find_rate(result: Layout, measured: list[Field]) -> None:
    for each in measured:
        if unit := names.rate_unit(each.normal) or names.rate_unit(names.normal(each.unit)):
            result.rate, result.unit = each.at, unit
            result.rate_factor = SCALES.get(each.unit, 1.0)
            return
    for each in measured:
        if names.is_step_time(each.normal, each.unit):
            result.rate, result.unit = each.at, "steps/s"
            result.time_unit = "ms" if "ms" in (each.unit, each.opener) else "s"
            return


def _shows_training(
    result: Layout, counter: Field, found: list[Field], measured: list[Field]
) -> bool:
    """Whether the line shows that it counts training steps. Builds and tutorials have steps too."""
    rewarded = any(names.REWARD.search(n.normal) for n in measured)
    if result.loss is not None and result.loss_rank < 2:
        return True
    if sum(bool(names.SETTING.search(n.normal)) for n in measured) > 1:
        return False
    if counter.normal.endswith("s") and counter.total is None:  # "steps: 900"
        return rewarded or (result.loss_rank == 2 and counter.counts is Counts.ALL_STEPS)
    if result.loss is not None or rewarded:
        return True
    if counter.counts is Counts.FRACTION:
        return any(n.unit == "steps/s" for n in measured)
    if counter.counts in (Counts.EPOCHS, Counts.BATCHES) or result.refers:
        return False
    if result.rate is not None or any(names.MEASURE.search(n.normal) for n in measured):
        return True
    if counter.total is not None and re.match(r" ?[\[(]?$", counter.after):
        following = [n.unit for n in found if n.at == counter.total + 1]
        return following == ["%"] and "step" in counter.normal  # "Steps:450/9000 [5.0%]"
    return bool(_TRAIN_HEADING.search(counter.heading.strip()))
