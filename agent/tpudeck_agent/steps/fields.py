"""Steps written as names and values: `step 12 | loss 3.2`, `iter=12 loss=3.2`. Lower case in."""

from __future__ import annotations

import re

from .reading import COUNT, NUMBER, Reading, count, number, rate, steps_a_second

_IS = r"""["']?(?: {0,12}[:=] {0,12}| {1,12})["']?"""
_STEP = re.compile(
    r"(?<![\w/.-])(?<!per )(?<!\bat )(?<!warmup )(?<!max )"
    r"((?:train(?:er|ing)?[_/])?(?:global[_ ]?)?step|iter(?:ation)?|(?:num_)?updates?|batch)"
    rf"(?:{_IS})?[\[#]? {{0,9}}({COUNT})(?![\w%]|\.\d)(?: {{0,9}}(?:/|of) {{0,9}}({COUNT}))?"
)
# CLU's metric writer, as in Flax's examples and T5X: `writer.py:48] [120] loss=3.2`.
_BRACKETED_STEP = re.compile(rf"(\.py:\d{{1,6}}\]) \[({COUNT})\] ()")
_LOSS = re.compile(rf"loss(?:/train)?{_IS}(?:tensor\(|array\()?({NUMBER})(?!\w)")
_QUALIFIER = re.compile(r"[\w/.-]{0,40}$")
_PLAIN_LOSS = re.compile(r"(?:(?:train(?:ing)?|learning|total|avg|mean|running|step)[_/.-]){0,2}")

HELD_OUT = re.compile(
    r"(?<![a-z])(?:eval(?:uat[a-z]{1,4})?|val(?:id(?:at[a-z]{1,4})?)?|test(?:ing)?|predict[a-z]{0,4})"
    # Not a file, a folder or a host in the line's prefix.
    r"(?![a-z]|\w{0,30}\.py|-\w)"
)
_OTHER_BUSINESS = re.compile(
    r"error\b|exception\b|checkpoint(?!\w{0,30}\.py)|\bckpt|\bsav(?:ed|ing)\b|\bresum|\brestor"
    r"|\bbest\b|\bconfig param|namespace\(|\bdownload|\btokeniz"
)
_NANOGPT_ESTIMATE = re.compile(r"step \d{1,15}: train loss \S{1,30} val loss")
_SIGN_OF_TRAINING = re.compile(rf"\b(?:lr|learning[_ ]rate|grad[_ ]norm){_IS}\d")

_RATES = (
    ("tokens/s/device", r"tok(?:en)?s?(?:/|_per_)s(?:ec(?:ond)?)?(?:/|_per_)(?:device|gpu|chip)"),
    ("tokens/s/device", r"tps"),  # TorchTitan's is for one device
    ("tokens/s", r"tok(?:en)?s?(?:/|_per_)s(?:ec(?:ond)?)?"),
    ("examples/s", r"(?:samples|examples|images|img)(?:/|_per_)s(?:ec(?:ond)?)?"),
    ("steps/s", r"(?:steps?|it|iters?)(?:/|_per_)s(?:ec(?:ond)?)?"),
)
_RATE_NAME = re.compile(
    r"(?<![a-z])(?:" + "|".join(f"({name})" for _, name in _RATES) + r")(?![\w/])"
)
_VALUE_AFTER = re.compile(rf"{_IS}({NUMBER})")
_VALUE_BEFORE = re.compile(rf"(?<![\w.,:=])(?<![:=] )({NUMBER}) ?$")
_STEP_TIME = re.compile(
    rf"(?<![\w/])(?:(dt|seconds|step[_ ]time|sec/step|s/it)|time){_IS}({NUMBER}) ?(ms|s)?"
)


def read_fields(text: str) -> Reading | None:
    if not (counter := _counter(text)):
        return None
    loss, loss_at = find_loss(text)
    throughput, unit = _throughput(text)
    if loss is None:
        # A number after the word "step" proves nothing: builds and tutorials have steps too.
        if counter[1] == "batch" or (throughput is None and not _SIGN_OF_TRAINING.search(text)):
            return None
        loss_at = len(text)
    lead = text[: max(loss_at, counter.end())]
    if HELD_OUT.search(lead) or _OTHER_BUSINESS.search(lead) or _NANOGPT_ESTIMATE.search(text):
        return None
    per_epoch = "global" not in counter[1] and (counter[1] == "batch" or "epoch" in text)
    total = None if per_epoch else count(counter[3])
    return Reading(count(counter[2]), total, loss, throughput, unit, per_epoch=per_epoch)


def find_loss(text: str) -> tuple[float | None, int]:
    """The training loss and where it stands: the plain one, else the first of its parts."""
    part: tuple[float | None, int] = (None, 0)
    for found, _ in zip(_LOSS.finditer(text), range(12), strict=False):
        qualifier = _QUALIFIER.search(text, max(0, found.start() - 40), found.start())
        name = qualifier[0] if qualifier else ""
        if _PLAIN_LOSS.fullmatch(name):
            return number(found[1]), found.start()
        if part[0] is None and not HELD_OUT.search(name) and not name.startswith(("target", "--")):
            part = number(found[1]), found.start()
    return part


def loss_alone(line: str) -> float | None:
    """The training loss in a line that gives an epoch and no step. Any case in."""
    if "oss" not in line or "epoch" not in (text := line[:400].lower()):
        return None
    loss, at = find_loss(text)
    return None if HELD_OUT.search(text[:at]) or _OTHER_BUSINESS.search(text[:at]) else loss


def rate_unit(name: str) -> str:
    found = _RATE_NAME.search(name)
    return _RATES[found.lastindex - 1][0] if found and found.lastindex else ""


def _counter(text: str) -> re.Match[str] | None:
    found = [step for step, _ in zip(_STEP.finditer(text), range(4), strict=False)]
    # "batch 32" is as often a size as a counter, so it is the last resort.
    found.sort(key=lambda step: ("global" not in step[1], step[1] == "batch"))
    return found[0] if found else _BRACKETED_STEP.search(text)


def _throughput(text: str) -> tuple[float | None, str]:
    if ("/s" in text or "_per_" in text or "tps" in text) and (name := _RATE_NAME.search(text)):
        value = _VALUE_AFTER.match(text, name.end()) or _VALUE_BEFORE.search(
            text, max(0, name.start() - 30), name.start()
        )
        if value and (found := rate(value[1])) is not None:
            return found, rate_unit(name[0])
    time = _STEP_TIME.search(text)
    # A bare "time" in seconds is often the time since the start.
    if time and (time[1] or time[3] == "ms") and (pace := steps_a_second(time[2], time[3] or "s")):
        return pace, "steps/s"
    return None, ""
