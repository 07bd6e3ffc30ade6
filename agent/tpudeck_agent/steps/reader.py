"""Pass over most lines cheaply, and send the rest on as bars or as names and numbers."""

import re
from collections.abc import Callable

from tpudeck_agent.steps.bars import Bar, KerasBars, find_tqdm
from tpudeck_agent.steps.checkpoints import read_checkpoint
from tpudeck_agent.steps.layouts import parse
from tpudeck_agent.steps.multiline import Joiner
from tpudeck_agent.steps.position import Rank
from tpudeck_agent.steps.reading import ESCAPE, Figures, Reading, count, number, rate
from tpudeck_agent.steps.tracker import Tracker

_MAX_CHARS = 4096
_MAX_REDRAWS = 8
_SHORT = 100  # characters, of a line that may hold numbers of the line before it
_REDRAW = re.compile(r"[\r\x08]+")
_CURSOR_UP = "\x1b[A"  # tqdm ends an inner bar with it
_GLOG = re.compile(r"[IWE]\d{4} [\d:.]{8,18} +\d+ [\w.-]+:\d+\] ")
_ELAPSED = re.compile(r" \[\d{1,9}:\d\d[:<,]")
_COUNTER = re.compile(
    r"""(?:step|iter|iteration|update|batch)s?(?:_i|_num)?["' :=#\[(`.]{0,14}\d"""
)
_INDEX = re.compile(r"\[\d{1,15}\] [a-z]|\d{1,15}: [a-z]")
_AFTER_PREFIX = re.compile(r"\] \[\d")
_EPOCH = re.compile(r"(?<![\w/])epoch[ :=#\[]{1,4}\d{1,9}(?!\.?\d)")
_KERAS_EPOCH = re.compile(r"epoch \d{1,9}/\d{1,9}$")
_PLAN = re.compile(
    r"(?:max|total|num|number of|#)[_ ](?:(?:train(?:ing)?|optimization)[_ ])?(?:steps?|iters)"
    r"""["']? ?[:=] ?(\d[\d,]{0,18})"""
)
_MAX_PLANS = 16
_MAXTEXT_PLAN = re.compile(r"config param steps: (\d{1,15})$")
_FINISHED = re.compile(r"finished step (\d{1,15}) \| digest ")
_CHECKPOINT_WORDS = ("saved", "finished ", "resum", "restor", "load", "continuing", "writ", "wrote")
# A line with none of these is passed over. They are searched for in turn, so each one costs.
_CUES_OF_CHECKPOINTS = ("sav", "res", "load", "wr")  # "res" is in "Progress on:" too
_CUES = ("loss", "step", "it/", "s/it", "iter", "epoch", "batch", "━", "rew", *_CUES_OF_CHECKPOINTS)
_CUES_OF_VALUES = ("val", "acc")
_EXAMPLE = r"'it (?P<step>\d+) cost (?P<loss>\S+)'"
_GROUPS = ("step", "loss", "throughput")
# A repeat of nothing but a repeat, such as (\d+)+, takes exponential time on a near miss.
_REPEATED_REPEAT = r"(?<!\\)\((?:\?:|\?P<\w+>)?(?:\\.|\[[^\]]{1,80}\]|[^\\()])[+*]\)[+*]"


class StepReader:
    """Reads one worker's lines, in order. When in doubt, a line is not a step.

    `on_values` is given every number that is logged, with the step that it belongs to. That may
    be earlier than the step of the line's reading, and may be known only some lines later.
    """

    def __init__(
        self, pattern: str | None = None, on_values: Callable[[Figures], None] | None = None
    ) -> None:
        if pattern is not None:
            check_pattern(pattern)
        self._pattern = None if pattern is None else re.compile(pattern)
        self._on_values, self._tracker = on_values, Tracker(on_values)
        self._cues = _CUES + _CUES_OF_VALUES if on_values else _CUES
        self._keras, self._joiner = KerasBars(), Joiner()
        self._last_step: int | None = None
        self._maxtext_total: int | None = None

    def feed(self, line: str) -> Reading | None:
        if "\r" not in line and "\x08" not in line:
            return self._drawing(line[:_MAX_CHARS])
        latest = None
        for drawing in _REDRAW.split(line[-_MAX_CHARS:])[-_MAX_REDRAWS:]:
            latest = _merge(latest, self._drawing(drawing))
        return latest

    def pending_values(self) -> list[Figures]:
        """Return the numbers that wait for a bar's next drawing, under the step of its last."""
        return [] if self._last_step is None else list(self._tracker.pending.waiting)

    def _drawing(self, raw: str) -> Reading | None:
        text = ESCAPE.sub("", raw) if "\x1b" in raw else raw
        lower = text.lower()
        if not (self._pattern or self._joiner.open or self._tracker.heading):
            for cue in self._cues:
                if cue in lower:
                    break
            else:
                if lower[:1] not in "{|[0123456789" and not _AFTER_PREFIX.search(lower):
                    return None
        reading = self._custom(self._pattern, text) if self._pattern else None
        if prefix := _GLOG.match(text):
            text, lower = text[prefix.end() :], lower[prefix.end() :]
        indented, text, lower = text[:1].isspace(), text.strip(), lower.strip()
        reading = reading or self._progress(text, lower, indented, _CURSOR_UP in raw)
        if reading and reading.step is not None:
            self._last_step = reading.step
        for word in _CHECKPOINT_WORDS:
            if word in lower:
                if not (event := read_checkpoint(lower, self._last_step)):
                    break
                return (reading or event)._replace(saved=event.saved, resumed=event.resumed)
        return reading

    def _custom(self, pattern: re.Pattern[str], text: str) -> Reading | None:
        """Read a line by the user's pattern, which decides the step and the loss."""
        found = pattern.search(text)
        if not found or (step := count(found["step"])) is None:
            return None
        groups = found.groupdict()
        loss = number(groups.get("loss"))
        self._tracker.position.rank = Rank.RUN
        self._tracker.position.move(step)
        if self._on_values:
            values = line.values if (line := parse(text, text.lower(), True)) else {}
            others = {name: value for name, value in values.items() if value not in (step, loss)}
            self._on_values(Figures(step, loss, others))
        return Reading(step, loss=loss, throughput=rate(groups.get("throughput")))

    def _progress(self, text: str, lower: str, indented: bool, nested: bool) -> Reading | None:
        if self._joiner.open or text.startswith(("{", "|")):
            if (whole := self._joiner.feed(text)) is None:
                return None
            if whole is not text:
                text, lower, indented = whole[: 4 * _MAX_CHARS], whole.lower(), False
        if "/" in text or "it [" in text:
            bar = self._keras.find(text) if " - " in text and "loss: " in text else None
            if not bar and ("━" in text or "Progress on:" in text or _ELAPSED.search(text)):
                bar = find_tqdm(text)
            if bar:
                return self._bar(bar, nested)
        return self._printed(text, lower, indented)

    def _bar(self, bar: Bar, nested: bool) -> Reading | None:
        lower = bar.text.lower()
        if "epoch" in lower and _EPOCH.search(lower):
            self._tracker.bar.epochs = True
        line = parse(bar.text, lower, self._on_values is not None) if lower else None
        reading, rest = self._tracker.drawn(bar, nested, line), bar.rest.strip()
        return _merge(reading, self._printed(rest, rest.lower(), False)) if rest else reading

    def _printed(self, text: str, lower: str, indented: bool) -> Reading | None:
        tracker = self._tracker
        if ".py:" in text and (prefix := _GLOG.search(text, 0, _SHORT + 60)):  # behind another
            text = text[prefix.end() :].strip()
            lower = text.lower()
        wanted = "loss" in lower
        if "epoch" in lower and _EPOCH.search(lower):
            wanted = tracker.bar.epochs = True
            if _KERAS_EPOCH.search(lower):
                self._keras.begin_epoch()
        if "step" in lower or "iter" in lower or "batch" in lower or "update" in lower:
            if "digest" in lower and (end := _FINISHED.search(lower)):
                return Reading(int(end[1]), int(end[1]))
            if not wanted and "checkpoint" not in lower and "config param" not in lower:
                wanted = "steps/s" in lower or bool(_COUNTER.search(lower))
            if tracker.position.step is None:
                self._note_plan(lower)
        if not (wanted or self._is_wanted(text, lower)):
            if lower.strip("-="):
                tracker.heading = None
            return None
        if not (line := parse(text, lower, self._on_values is not None)):
            tracker.heading = None
            return None
        reading = tracker.printed(line, indented)
        if reading and self._maxtext_total is not None and "completed step" in lower:
            return reading._replace(total=self._maxtext_total)
        return reading

    def _is_wanted(self, text: str, lower: str) -> bool:
        """Whether a line that names no loss and no counter may still hold numbers of a step."""
        if len(text) < _SHORT and self._tracker.heading and ("=" in text or ": " in text):
            return True
        if "reward" in lower or "return=" in lower:
            return True
        if self._on_values and ("eval" in lower or "val_" in lower or "acc" in lower):
            return self._last_step is not None
        return bool(_INDEX.match(lower) or ("absl" in lower and _INDEX.search(lower)))

    def _note_plan(self, lower: str) -> None:
        planned = self._tracker.bar.planned
        if plan := _MAXTEXT_PLAN.match(lower, max(lower.find("config param"), 0)):
            self._maxtext_total = max(0, int(plan[1]) - 1)  # it counts from 0
        elif "max" in lower or "total" in lower or "num" in lower or "#" in lower:
            plans = _PLAN.findall(lower)[:_MAX_PLANS] if len(planned) < _MAX_PLANS else []
            planned.update(count(steps.rstrip(",")) or 0 for steps in plans)


def _merge(earlier: Reading | None, later: Reading | None) -> Reading | None:
    """Combine the readings of two drawings in one line."""
    if earlier is None or later is None:
        return earlier or later
    if later.step is None and earlier.step is not None:
        loss = earlier.loss if later.loss is None else later.loss
        return earlier._replace(loss=loss, saved=later.saved, resumed=later.resumed)
    return later._replace(loss=earlier.loss) if later.loss is None else later


def check_pattern(pattern: str) -> None:
    """Raise ValueError, with the cause and the fix, unless a user's `pattern` can read steps."""
    try:
        names = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"The step pattern is not a regular expression: {error}. Write one like {_EXAMPLE}."
        ) from None
    if "step" not in names:
        raise ValueError(f"The step pattern has no group named step. Add one, as in {_EXAMPLE}.")
    if unknown := [name for name in names if name not in _GROUPS]:
        raise ValueError(
            f"The step pattern has a group named {unknown[0]}, which nothing reads. "
            "Name it step, loss or throughput, or leave it unnamed."
        )
    if found := re.search(_REPEATED_REPEAT, pattern):
        raise ValueError(
            f"The step pattern repeats a repeat, {found[0]}, which can take hours on one line. "
            "Remove the last + or *."
        )
