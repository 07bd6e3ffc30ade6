"""Split a line into its numbers, and give each the name that it was printed under.

`a=1`, `a: 1`, `a 1`, `1 a/s`, JSON and Python's dicts all come out the same. Naming looks only at
the text between the numbers, which a trainer repeats, so its result can be cached.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tpudeck_agent.steps.names import Counts

# A digit in a word (l2_norm, top-1, prec@1) is no number. A date or a time is one token.
_DIGITS = (
    r"[-.\d](?:(?<![\w.@].)|(?<=step\d)|(?<=iter\d))(?<![A-Za-z][-/].)"
    r"(?:(?<=\d)|\d)\d*(?:,\d{3}(?!\d))*(?:\.\d+)?"
    r"(?:[eE][-+]?\d+)?(?:(?:[-:]|(?<=-\d\d)T)\d\d(?:[.,]\d+)?)*"
)
_FINITE = re.compile(f"({_DIGITS})", re.ASCII)
_ANY = re.compile(rf"({_DIGITS}|(?<![\w/.-])-?(?i:nan|inf(?:inity)?)(?![\w/]))", re.ASCII)

_NUMBER, _IGNORED = "\0", "\1"
_RECORD_PART = re.compile(r"""(?<!\\)("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(\s*:\s*\{?)?|\}""")
LABEL_KEYS = ("event", "event_type", "e", "type", "kind", "phase", "mode", "split", "stage", "tag")
_MESSAGE_KEYS = ("message", "msg")
_FREE_TEXT = re.compile(
    r"\b(?:samples?|prompts?|completions?|generat(?:ed|ion)s?|texts?|responses?|outputs?|answers?"
    r"|questions?)(?: \0)? ?[:=](?! *\{| *\0(?: *[,|;)]|$| +[\w/]+ ?[:=]))"
    r"|\b(?:hyperparameters|hparams|args|arguments|flags|settings|options) ?[:=]",
    re.IGNORECASE,
)
_OUT_OF = re.compile(r" *(?:/|of|out of) *")
_WRAPPER = re.compile(r"(?:np\.|jnp\.)?(?:[a-z]{0,6}array|tensor|b?float\d\d|int\d\d)$", re.I)
_ASIDE = re.compile(r" ?\((?:\w{1,8}|\w{1,8}/\w{1,8})\)$")
_DELIMITER = re.compile(r"""[,|;()\[\]{}:"'\t<>*│•]|\. | - |  +|=\S*""")
_UNIT = re.compile(r"[^\W\d]*%?(?:/[\w/]+)?")
_SPACED_UNIT = re.compile(r" (\w*/[\w/]+|[mu]?s|secs?|seconds?|[KMGT]i?B)(?=$|[,|;).\]]| +[^ :=])")
_PROSE_WORDS = (
    "a an the is are was be of to in on at for from with and or by after until than that this"
    " it's we you i not info debug warning"
)
PROSE = frozenset(_PROSE_WORDS.split())
_MAX_WORDS = 4
_MAX_NUMBERS = 250


@dataclass
class Field:
    """One number of a line."""

    at: int  # its place among the line's numbers
    context: str  # the text since the number before, less the name
    words: list[str]  # its name, if it has one
    lead: str  # the word of prose that stands before the name, in lower case
    opener: str  # what stands between the name and the number: ":", " [", "=array("
    unit: str = ""
    total: int | None = None  # the place of N, in n/N
    after: str = ""  # the text up to the next number
    # `meanings.classify` fills in the rest.
    name: str = ""  # as it is shown
    normal: str = ""  # the same, as `names` spells it
    held_out: bool = False
    counts: Counts | None = None
    loss_rank: int | None = None

    @property
    def assigned(self) -> bool:
        return ":" in self.opener or "=" in self.opener

    @property
    def heading(self) -> str:
        """All that precedes the last word of its name, in lower case."""
        return " ".join([self.context, *self.words[:-1]]).lower()


def split(text: str, lower: str) -> tuple[tuple[str, ...], list[str]]:
    """Return the pieces of text around the line's numbers, and the numbers."""
    finite = "nan" not in lower and lower.count("inf") == lower.count("info")
    parts = (_FINITE if finite else _ANY).split(text, _MAX_NUMBERS)
    return tuple(parts[::2]), parts[1::2]


def outline(gaps: Sequence[str]) -> str:
    """Return the line with a mark for each number, a record flattened, and free text cut off."""
    text = _NUMBER.join(gap.replace(_NUMBER, " ").replace(_IGNORED, " ") for gap in gaps)
    if (start := text.find("{")) >= 0:
        text = text[:start] + _flatten(text[start:])
    free = _FREE_TEXT.search(text)
    return text[: free.start()] if free else text


def fields_in(text: str) -> list[Field]:
    """Return a field for each number of an outline."""
    parts = re.split(f"([{_NUMBER}{_IGNORED}])", text)
    found: list[Field] = []
    gap, in_fraction = parts[0], False
    for at, (mark, after) in enumerate(zip(parts[1::2], parts[2::2], strict=True)):
        unit = _unit(after)
        if found and found[-1].at + in_fraction == at - 1 and _OUT_OF.fullmatch(gap):
            # A third number makes it a date.
            found[-1].total, found[-1].after = None if in_fraction else at, after
            in_fraction = True
        elif mark == _NUMBER:
            # A last number that stands alone in its column goes with the name in the one before.
            in_column = at == len(parts) // 2 - 1 and not after and gap.rstrip().endswith(" |")
            found.append(_field(at, f"{gap.rstrip(' |')}=" if in_column else gap))
            found[-1].unit, found[-1].after, in_fraction = unit.strip(), after, False
        gap = after[len(unit) :]
    return found


def _unit(after: str) -> str:
    if after.startswith("/") and not after[1:2].isalpha():
        return ""
    glued = _UNIT.match(after)
    unit = glued if glued and glued[0] else _SPACED_UNIT.match(after)
    return unit[0] if unit else ""


def _field(at: int, gap: str) -> Field:
    stem = gap.rstrip(" \t[(`'\"#~$+")
    if "(" in gap[len(stem) :]:
        stem = stem[:-16] + _WRAPPER.sub("", stem[-16:])
    stem = stem.rstrip(" \t:=.[`'\"")
    opener = gap[len(stem) :]
    if stem.endswith(")"):
        stem = _ASIDE.sub("", stem)
    phrase = _DELIMITER.split(stem[-120:])[-1].split()
    words: list[str] = []
    while phrase and len(words) < _MAX_WORDS and _is_name(phrase[-1]):
        words.insert(0, phrase.pop())
    context = stem[: stem.rfind(" ".join(words))] if words else gap
    return Field(at, context, words, phrase[-1].lower() if phrase else "", opener)


def _is_name(word: str) -> bool:
    return word.lstrip("._")[:1].isalpha() and word.lower() not in PROSE and ".py" not in word


def _flatten(record: str) -> str:
    """Write a record as `outer/key=value`. Of its strings, only labels and messages remain."""
    path: list[str] = []
    key = ""

    def rewrite(part: re.Match[str]) -> str:
        nonlocal key
        if not part[1]:
            del path[-1:]
            return ", "
        text = part[1][1:-1]
        ignored = _IGNORED * text.count(_NUMBER)
        if not part[2]:
            if key in _MESSAGE_KEYS:
                return f", {text}, "
            return text if text == _NUMBER or key in LABEL_KEYS else f"{ignored},"
        key = "_".join(re.findall(r"[\w/@%.-]+", text)).lstrip(".")
        if part[2].endswith("{"):
            path.append(key)
            return f"{ignored}, "
        # A key such as "output" names a string here, and is no heading of free text.
        is_text = part.string.startswith(("'", '"', "['", '["'), part.end())
        is_number = part.string.startswith(_NUMBER, part.end() + 1)
        if is_text and not is_number and key not in LABEL_KEYS:
            return f"{ignored}, "
        return f"{ignored}, {'/'.join([*path, key])}="

    return _RECORD_PART.sub(rewrite, record)
