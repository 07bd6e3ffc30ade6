"""Find the rules whose phrases a line has, and drop those that it only mentions.

Unlike regular expressions, phrases take no time to compile, and a line is tried only on those that
share a word with it.
"""

import re
from functools import cache
from typing import NamedTuple

from tpudeck_agent.diagnosis import rules

_Run = list[list[bytes]]  # the part of a phrase between two `*`: for each word, its choices

_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789"
_FOLD = bytes(byte if byte in _WORD_BYTES else 32 for byte in bytes(range(256)).lower())
# These fill healthy logs, so a phrase is filed under any other word that it has.
_EVERYDAY = frozenset(
    b"checkpoint checkpoints training process memory coordination service barrier config"
    b" device step loss finished completed error tpu jax python saving waiting thread worker model"
    b" seconds state shape sharding tensorflow in is of to the for at not from with".split()
)
# Runtimes list a preemption among a failure's possible causes, and trainers say that they are
# ready for one.
_HEDGES = frozenset(
    b"may might either possibly perhaps if case whether enabled disabled registered registering"
    b" installed installing".split()
)
_GUESSWORK = (
    r"This can happen (?:if|when)|otential (?:root )?causes|ossible (?:causes|reasons)"
    r"|If (?:you are|this is) [\w ]{0,30}private"
)
_SETTING = r"(?<!\w)(?=[a-z\d]{1,40}_)[a-z\d_]{3,80}['\"]? ?[=:]"


class Hit(NamedTuple):
    rank: int  # the lower, the more it explains
    rule: rules.Rule
    needs_error: bool


def words_of(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_FOLD).split()


def find(words: list[bytes], *, in_error: bool = True) -> list[Hit]:
    """Return the rules that the words show, the best first."""
    found = _find(words, False)
    return sorted(found + _find(words, True)) if in_error else found


def _find(words: list[bytes], needs_error: bool) -> list[Hit]:
    if not (keys := _keys(needs_error).intersection(words)):
        return []
    present = set(words)
    return sorted(
        hit
        for key in keys
        for hit, needed, runs in _parsed(key, needs_error)
        if not any(map(present.isdisjoint, needed)) and _has_in_order(words, runs)
    )


def without_guesses(hits: list[Hit], line: str) -> list[Hit]:
    """Drop the causes that a line offers only as guesses."""
    if not (hits and (guess := re.search(_GUESSWORK, line))):
        return hits
    certain = find(words_of(line[: guess.start()]))
    return [hit for hit in hits if hit in certain or hit.rule.strength != "cause"]


def without_mentions(hits: list[Hit], line: str, *, grave: bool) -> list[Hit]:
    """Drop guesses, settings and hedges. `grave`: the line is an exception or a fatal error."""
    hits = without_guesses(hits, line)
    if grave:
        hits = [hit for hit in hits if hit.rule not in (rules.ROUTINE, rules.STACK_DUMP)]
    elif hits and (bare := re.sub(_SETTING, " ", line)) != line:
        # `watchdog_timeout=300` is no timeout, but `train_loss=nan` is a NaN.
        still = find(words_of(bare))
        hits = [
            h for h in hits if h in still or h.rule.kind == "none" or h.rule is rules.NAN_LOGGED
        ]
    if hits and hits[0].rule is rules.PREEMPTED and not _HEDGES.isdisjoint(words_of(line)):
        hits = [hit for hit in hits if hit.rule is not rules.PREEMPTED]
    return hits


@cache
def _index(needs_error: bool) -> dict[bytes, list[tuple[Hit, bytes]]]:
    """File phrases under their rarest word. A healthy run may never need those of errors."""
    index: dict[bytes, list[tuple[Hit, bytes]]] = {}
    for rank, rule in enumerate(rules.RANKED):
        hit = Hit(rank, rule, needs_error)
        phrases = rule.in_errors if needs_error else rule.anywhere
        for phrase in phrases.replace("\n", "|").encode().split(b"|") if phrases else ():
            for key in max(phrase.split(), key=_rarity).split(b"/"):
                index.setdefault(key, []).append((hit, phrase))
    return index


@cache
def _keys(needs_error: bool) -> frozenset[bytes]:
    return frozenset(_index(needs_error))  # quicker to intersect than a dict


@cache
def _parsed(key: bytes, needs_error: bool) -> list[tuple[Hit, _Run, list[_Run]]]:
    """Return the phrases under a word, each with the words that it needs and its runs."""
    parsed = []
    for hit, phrase in _index(needs_error)[key]:
        runs = [[word.split(b"/") for word in run.split()] for run in phrase.split(b"*")]
        needed = [choice for run in runs for choice in run if choice[0].isalnum()]
        parsed.append((hit, needed, runs))
    return parsed


def _has_in_order(words: list[bytes], runs: list[_Run]) -> bool:
    line, start = [b"^", *words, b"$"], 0
    for run in runs:
        if not (start := _end_of(run, line, start)):
            break
    return start > 0


def _end_of(run: _Run, line: list[bytes], start: int) -> int:
    """Return where the first match from `start` on ends, or 0."""
    for at in range(start, len(line) - len(run) + 1):
        for offset, choice in enumerate(run):
            word = line[at + offset]
            if word not in choice and not (b"#" in choice and word.isdigit()):
                break
        else:
            return at + len(run)
    return 0


def _rarity(choice: bytes) -> int:
    if b"/" in choice:
        return 0 if b"#" in choice else 2 if _EVERYDAY.isdisjoint(choice.split(b"/")) else 1
    return 0 if not choice.isalnum() else 1 if choice in _EVERYDAY else len(choice) - 1
