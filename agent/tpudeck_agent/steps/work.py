"""What a line that is no step says about whether work goes on."""

import re
import zlib
from dataclasses import dataclass
from typing import Literal

# "progress": work has advanced. "life": something printed, which a hung job can do too.
Evidence = Literal["progress", "life", ""]

_MAX_CHARS = 400
_MAX_SHAPES = 256
_MAX_COUNTERS = 8
_UNIT = r"(?:[mun]?s|secs?|seconds?|m|mins?|minutes?|h|hours?|it/s|s/it|[kmg]i?b/s)\b"
# Numbers that rise by themselves: dates, durations, rates, gauges and ids. And a bar's drawing.
_NOT_WORK = re.compile(
    r"\x1b\[[\d;?]{0,40}[a-z]|^[iwef]\d{4} [\d:.]+ +\d+|\d{4}[-/]\d\d[-/]\d\d|\d+(?::\d\d)+[\d.,]*"
    rf"|\b1\d{{9}}[\d.]*|(?:time|elapsed|uptime|pid|\bt)\W{{1,3}}[\d.]+|(?<![\d.])[\d.]+ ?{_UNIT}"
    r"|\b(?:mem|rss|hbm|cpu|util|temp)[a-z_ ]{0,12}\W{1,3}[\d.,/]+|(?<=%)\|[^|]*\|"
    r"|^\[ *\d+\.\d+\]|\b(?:\d+[dhm])+[\d.]+[ms]\b|\b(?:process|thread|worker|port)\W{1,3}\d+"
)
# A tally of mishaps beside a counter does not say that the job waits.
_TALLY = re.compile(r"\b\d+ (?:timeouts|retries)\b|\b(?:timeouts|retries)[=:] ?\d+")
_TOKEN = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?")
_IDENTIFIER = re.compile(r"\b(?=[a-f]*\d)(?=\d*[a-f])[a-f\d]{6,}\b|[^a-z\d%/]+")
_WAITS = re.compile(
    r"\b(?:wait|retr[yi]|attempt|heartbeat|poll|timed? ?out|reconnect|sleep|alive|ping\b|stuck"
    r"|stall|backoff|try(?:ing)? again|not (?:yet|ready)|unavailable|refused|unable|cannot|watchdog"
    r"|idle|still running"
    r"|(?<!\d )fail(?!\w{0,4}[=:] ?\d))"
)
_WARNS = re.compile(r"(?:^|\[)[wef]\d{3,4} |warn|error|exception|traceback|^ +file \"|^ +raise ")
_WORK = re.compile(
    r"compil|\bsav(?:e|ed|ing)\b|checkpoint|load(?:ed|ing)|evaluat|\bcop(?:ied|ying)|\bwr[io]t"
    r"|extract|install|collecting|building|fetch|receiving|unpack|tokeniz|export|restor"
)
_UNITS_OF_WORK = re.compile(r"batch|shard|eval|epoch|step|iter|sample|example|file|problem|token")
_EPOCH = re.compile(r"(?<![a-z_-])epoch\W{1,4}(\d{1,9})")
_CHECKPOINTED = re.compile(r"\bsaved\b|checkpoint written|\bresum|\brestor")
_SKIPS = ("continu", "skip", "already", "found ", "load")
_CARRIES_ON = re.compile(
    r"\bresum|\brestor|\bcontinu|\bskip|\balready\b|\bfound (?:a |existing )"
    r"|\bload(?:ed|ing) (?:[a-z]+ ){0,2}(?:checkpoint|ckpt)(?! shards)|(?:checkpoint|ckpt) loaded"
)
_KEY_OR_PATH = re.compile("[/=_]")
_FROM_NOTHING = re.compile(
    r"\b(?:not?|none|nothing|false|cannot|fail\w*|scratch|fresh|config|will)\b|n't\b"
)


@dataclass
class _Shape:
    """Lines that differ only in their numbers."""

    numbers: list[float]
    # For each number, its rises less three times its falls. A counter's is positive, even if it
    # begins again now and then; a measurement's soon is not.
    scores: list[int]


class WorkReader:
    """Reads one worker's lines, in order."""

    def __init__(self) -> None:
        self._shapes: dict[str, _Shape] = {}
        self.counters: dict[str, int] = {}  # the furthest that the first few have got
        self.epoch: int | None = None
        self.checkpointed = False  # it speaks of a checkpoint that it has, whatever its unit
        self.carried_on = False  # it says that it picks up earlier work

    def note(self, line: str) -> None:
        """Look for epochs and checkpoints. This is cheap enough for every line, steps too."""
        text = line[:_MAX_CHARS].lower()
        if "epoch" in text and (found := _EPOCH.search(text)):
            self.epoch = int(found[1])
        saves = not self.checkpointed and ("saved" in text or "checkpoint wr" in text)
        resumes = not (self.checkpointed and self.carried_on) and (
            "resum" in text or "restor" in text
        )
        skips = not self.carried_on and any(map(text.__contains__, _SKIPS))
        if saves or resumes or skips:
            # A list of settings has such words too, but in keys and paths.
            words = " ".join(word for word in text.split() if not _KEY_OR_PATH.search(word))
            if not _FROM_NOTHING.search(words):
                self.checkpointed |= bool(_CHECKPOINTED.search(words))
                self.carried_on |= bool(_CARRIES_ON.search(words))

    def feed(self, line: str) -> Evidence:
        """Weigh a line that is no step. Of a flood, a sample is enough."""
        text = _TALLY.sub(" ", line[:_MAX_CHARS].lower())
        bare = _NOT_WORK.sub(" ", text)
        bare = _IDENTIFIER.sub(lambda found: "" if found[0][0].isalnum() else found[0], bare)
        numbers = [float(number.replace(",", "")) for number in _TOKEN.findall(bare)]
        name = "".join(filter(str.isalpha, _TOKEN.sub("", bare))) + str(len(numbers))
        known = self._shapes.pop(name, None)
        self._shapes[name] = shape = known or _Shape(numbers, [0] * len(numbers))
        if len(self._shapes) > _MAX_SHAPES:
            del self._shapes[next(iter(self._shapes))]
        risen = _advance(shape, numbers)

        of_work = bool(risen and _UNITS_OF_WORK.search(text))
        if _WAITS.search(text):
            return "life" if of_work else ""
        if _WARNS.search(text) and not of_work:
            return "life" if risen else ""
        if risen:
            self._count(name, risen[0])
            return "progress"
        return "progress" if not known and _WORK.search(text) else "life"

    def _count(self, name: str, number: float) -> None:
        key = f"{zlib.crc32(name.encode()):08x}"
        if number.is_integer() and (key in self.counters or len(self.counters) < _MAX_COUNTERS):
            self.counters[key] = max(self.counters.get(key, 0), min(int(number), 10**15))


def _advance(shape: _Shape, numbers: list[float]) -> list[float]:
    """Take in a line's numbers, and return those that have risen as a counter does."""
    risen = []
    for at, (before, number) in enumerate(zip(shape.numbers, numbers, strict=True)):
        if number > before:
            shape.scores[at] = min(shape.scores[at] + 1, 8)
            risen += [number] if shape.scores[at] > 0 else []
        elif number < before:
            shape.scores[at] = max(shape.scores[at] - 3, -8)
    shape.numbers = numbers
    return risen
