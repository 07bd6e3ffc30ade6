"""Make text from hosts and from the cloud safe to put on a terminal."""

import re

_SEQUENCES = re.compile(
    r"""
      (?: \x1b\[ | \x9b ) [0-?]* [ -/]* [@-~]?            # colours and cursor movements
    | (?: \x1b[\]PX^_] | [\x90\x98\x9d-\x9f] ) [^\x07\x1b\x9c]* (?: \x07 | \x1b\\ | \x9c )?
    | \x1b [ -/]* [0-~]?
    | [\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]           # controls and separators
    | [\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]      # changes of direction
    """,
    re.VERBOSE,
)
_STYLE = re.compile(r"\x1b\[([0-9;]{0,64})m")
_BYTE = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_CODE = re.compile(rf"[345]8;(?:5;{_BYTE}|2(?:;{_BYTE}){{3}})(?!\d)|[345]8;.*|\d+")
# Not blinking, which distracts, nor concealing, which would let a host hide what it printed.
_SAFE_CODE = re.compile(
    rf"0*(?:[0-479]|2[2-479]|[34][0-79]|9[0-7]|10[0-7])|[34]8;(?:5;{_BYTE}|2(?:;{_BYTE}){{3}})"
)


def inert(text: str) -> str:
    """Return the text without control sequences. Tabs and newlines stay."""
    if text.isprintable():
        return text
    plain = _STYLE.sub("", text)  # most often that is all, and it is far quicker
    return plain if plain.isprintable() else _SEQUENCES.sub("", text)


def coloured(text: str) -> str:
    """Like `inert`, except that colours and emphasis stay. They end where the text does."""
    pieces = _STYLE.split(text)
    pieces[::2] = map(inert, pieces[::2])
    pieces[1::2] = map(_safe_style, pieces[1::2])
    return "".join(pieces) + ("\x1b[0m" if any(pieces[1::2]) else "")


def _safe_style(codes: str) -> str:
    safe = ";".join(filter(_SAFE_CODE.fullmatch, _CODE.findall(codes or "0")))
    return f"\x1b[{safe}m" if safe else ""
