"""Find a progress bar in a line, and tell from its label what it counts."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tpudeck_agent.steps.names import HELD_OUT, TRAINING
from tpudeck_agent.steps.reading import SCALES, rate, steps_a_second

# "run": steps from the first of the run, also after a resume. "epoch": the steps of one epoch.
Label = Literal["run", "training", "epoch", "epochs", "held_out", "other", "unknown"]

_SCALED = r"\d{1,15}(?:\.\d{1,3})?[kM]?"
_PACE = r"(?P<pace>[\d.,]{1,16}|[?-]) ?(?P<unit>[A-Za-z]{1,12}/[A-Za-z]{1,12})?"
_TQDM = re.compile(
    rf"(?<![\w.])(?P<n>{_SCALED})(?:/(?P<total>{_SCALED}|\?)|it|steps?) "
    rf"\[[\d:]{{4,12}}(?:<[\d:?]{{1,12}})?, {{1,4}}{_PACE}"
)
_LOGGED_TQDM = re.compile(
    rf" (?P<n>{_SCALED}|-)(?:it|steps?)?/(?P<total>{_SCALED}|-)(?:it|steps?)? {{1,9}}rate: ?{_PACE}"
    r"(?: remaining:[^:]{0,12}[\d:]{0,9} elapsed:[\d:]{1,12})?(?: postfix:)?"
)
_RICH = re.compile(
    r"[━╸╺]{3}(?![━╸╺]) {1,80}(?:\d{1,3}% {1,9})?(?:• )?(?P<n>\d{1,15})/(?P<total>\d{1,15}|--|\?)"
    rf"(?:[ •<]{{1,9}}[\d-]{{1,4}}:[\d:-]{{2,8}}){{0,2}}(?:[ •]{{1,9}}{_PACE}(?<=[a-z]))?"
)
_KERAS = re.compile(
    r"(?<![\w/.])(?P<n>\d{1,12})/(?P<total>\d{1,12}|Unknown) "
    r"(?:[━ ]{5,60}|\[[=>.]{5,60}\] |(?<=n ))?(?:- )?(?:ETA: [\d:]{1,9}s?|\d{1,6}(?:s|(?::\d\d)+))"
    r"(?: -)?(?: \d{1,9}\w{1,2}/epoch -)?(?: (?P<time>\d{1,9})(?P<unit>s|ms|us|µs)/step)?"
)
_DRAWING = re.compile(r"\d{1,3}%(?:\|| *$)|[━╸╺]")
_STEP_UNITS = re.compile(r"(?:it|steps?|batch(?:es)?)/s|s/(?:it|steps?|batch)|")
_STEPS = re.compile(r"\b(?:steps?|iter(?:ation)?s?|updates?)\b")
_OTHER_WORK = re.compile(
    r"load|generat|tokeni[sz]|\bmap\b|filter|split|data|shard|checkpoint|sav(?:e|ing)|fetch"
    r"|extract|process|cach|compil|convert|sampl|pack|skip|warm|prepar|read|resolv"
    r"|encod|\bfiles?\b"
)
_FIGURES = re.compile(r"(?:poch|oss|tep|ter|=)\W{0,3}\d")
_ENDS_OF_PREFIX = ("Progress on:", "]:", "] ", " - ")


@dataclass
class Bar:
    step: int | None  # None until it has moved: a bar is first drawn before anything is compiled
    total: int | None
    pace: float | None  # steps a second
    label: Label
    name: str  # its label without the numbers
    text: str  # the names and numbers in its label and its postfix
    rest: str = ""  # a print can land on the end of a bar that has no newline yet
    in_steps: bool = True  # not in bytes or examples
    rounded: bool = False
    rounded_total: bool = False


def find_tqdm(text: str) -> Bar | None:
    """Parse tqdm's own drawing, the line that tqdm_loggable logs in its place, or rich's."""
    rest = ""
    drawing_end = text.find("| ", text.find("%|") + 2) + 1 if "%|" in text else 0
    if "Progress on:" in text and (found := _LOGGED_TQDM.search(text)):
        postfix = text[found.end() :].partition(" (")[0]
    elif "━" in text and (found := _RICH.search(text)):
        postfix = text[found.end() :]
    elif found := _TQDM.search(text, drawing_end):
        postfix, _, rest = text[found.end() :].partition("]")
    else:
        return None
    before = text[: found.start()]
    if drawing := _DRAWING.search(before):
        before = before[: drawing.start()]
    label, name, figures = _read_label(before)
    unit = (found["unit"] or "").lower()
    if "epoch" in unit or (label == "epoch" and f"(1/{found['total']})" in before):
        label = "epochs"
    pace = steps_a_second(found["pace"]) if unit.startswith("s/") else rate(found["pace"])
    n, total = found["n"], found["total"] or "?"
    in_steps = bool(_STEP_UNITS.fullmatch(unit))
    return Bar(
        None if found["pace"] in ("?", "-") else _unscale(n) or None,
        _unscale(total),
        pace if in_steps else None,
        label,
        name,
        figures + postfix,
        rest,
        in_steps,
        n[-1] in SCALES,
        total[-1] in SCALES,
    )


class KerasBars:
    """Parses Keras's bars. `evaluate` draws the same as `fit`, with no "Epoch" line before it."""

    def __init__(self) -> None:
        self._ended_at: int | None = None

    def begin_epoch(self) -> None:
        self._ended_at = None

    def find(self, text: str) -> Bar | None:
        if not (found := _KERAS.search(text)):
            return None
        step, total = int(found["n"]), _unscale(found["total"])
        fits = self._ended_at is None or step == total == self._ended_at
        if fits and step == total:
            self._ended_at = step
        pace = steps_a_second(found["time"], found["unit"]) if found["time"] else None
        return Bar(step, total, pace, "epoch" if fits else "held_out", "keras", text[found.end() :])


@lru_cache(maxsize=256)
def _read_label(text: str) -> tuple[Label, str, str]:
    """Return what the text before a bar says that it counts, its name, and any logged numbers."""
    for end in _ENDS_OF_PREFIX:
        prefix, found, rest = text.rpartition(end)
        if found and (end == "Progress on:" or "poch" not in prefix):  # "Epoch [1/9] train"
            text = rest
    text = text.strip(" :")[-120:]
    return *_label(text), f"{text}, " if _FIGURES.search(text) else ""


def _label(text: str) -> tuple[Label, str]:
    text = text.lower()
    name = re.sub(r"\d[\d.e-]*", "", text)
    # The names of logged numbers say nothing of the bar: "train | val_loss=3.3".
    words = re.sub(r"[\w/]*(?:loss|acc)\w*[ :=]+[\d.]+|[\w/]+=\S+", "", text)
    if HELD_OUT.search(words) or "sanity" in words:
        return "held_out", name
    if _OTHER_WORK.search(words) and not re.match(r"training (?!.*token)", words):
        return "other", name
    if text in ("train", "steps"):  # Levanter's, Kauldron's and Diffusers'
        return "run", name
    if "epoch" in text:
        # Without a number of its own, the bar's number is the epoch.
        return "epoch" if re.search(r"\d", text) else "epochs", name
    return "training" if TRAINING.search(words) or _STEPS.search(words) else "unknown", name


def _unscale(text: str) -> int | None:
    if text.isdigit():
        return int(text)
    value = rate(text.rstrip("kM"))
    return None if value is None else round(value * SCALES.get(text[-1], 1))
