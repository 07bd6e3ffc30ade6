"""Read a line, in lower case, that says that a checkpoint was saved or restored."""

import re

from tpudeck_agent.steps.reading import COUNT, Reading, count

_WHAT = r"(?:checkpoint|ckpt|model|state|weights|snapshot)"
# A save that has only begun does not count: it may never complete.
_SAVED = re.compile(
    rf"\bsaved (?:step\b|(?:[a-z]{{1,12}} ){{0,2}}{_WHAT})"
    rf"|{_WHAT}(?: \S{{1,200}}){{0,3}} (?:saved|written|committed)\b"
    r"|\bfinished (?:a?sync(?:hronous)? )?sav(?:e|ing)\b|\bwrote checkpoint"
)
_RESUMED = re.compile(
    r"\b(?:resum(?:ed|ing)|restor(?:ed|ing)|continuing training)\b"
    r"|\bload(?:ed|ing) (?:[a-z]{1,12} ){0,2}(?:checkpoint|ckpt)|\bfinished load in\b"
)
_DOUBT = re.compile(
    r"\b(?:not?|cannot|unable|fail[a-z]{0,3}|skip[a-z]{0,4}|will|would|if|every|delet[a-z]{0,3}"
    r"|remov[a-z]{0,3}|pre-?trained|download[a-z]{0,3})\b(?! async)|error\b|n't\b"
)
_STEP_IN = (
    re.compile(
        rf"(?<![\w/\[])(?:global_)?(?:step|iter(?:ation)?)[ :=#]{{1,9}}({COUNT})(?!\w|\.\d)"
    ),
    re.compile(r"(?:checkpoint|ckpt|step|iter)[-_=]?(\d{1,15})(?![a-z\d]|\.orbax)"),
    re.compile(r"/(\d{1,9})/?[`'\".]{0,2}$"),
    re.compile(r"checkpoint (\d{1,15})(?![\w/]|\.\d)"),
)


def read_checkpoint(text: str, last_step: int | None) -> Reading | None:
    saved = _SAVED.search(text)
    if not (saved or _RESUMED.search(text)):
        return None
    # Paths are the user's own words, and say nothing about what happened.
    if _DOUBT.search(" ".join(word for word in text.split() if "/" not in word)):
        return None
    step = next((count(found[1]) for rule in _STEP_IN if (found := rule.search(text))), None)
    if step is None and "finished saving the checkpoint" in text:  # TorchTitan names no step
        step = last_step
    if step is None:
        return None
    return Reading(saved=step) if saved else Reading(resumed=step)
