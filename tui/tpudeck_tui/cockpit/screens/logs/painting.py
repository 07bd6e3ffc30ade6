"""Turn one row of a log into the lines of a screen."""

import functools
import re
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tpudeck.model.log_entries import Entry, Row
from tpudeck_tui.cockpit.widgets.theme import Ground, Inks, Tone
from tpudeck_tui.messages import log_wording

_LEVEL_TONES: tuple[Tone, ...] = ("plain", "warn", "bad")
_LEVEL_SIGNS = " !✕"
_ROOMY = 120  # columns from which a folded row also says which workers it stands for
_STAMP = re.compile(
    r"[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ "
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?:? (?:[-|] )?"
)
_MATCH = Style(reverse=True, bold=True, underline=True)


class Look(NamedTuple):
    """All that decides how a row is drawn, besides the row."""

    ink: Inks
    width: int
    hosts: int
    wrap: bool = False
    left: int = 0
    search: str = ""
    brief: bool = False  # without the time and thread that lead a line, and are one worker's alone

    @property
    def label_width(self) -> int:
        name = 1 + len(str(self.hosts))
        roomy = self.width >= _ROOMY and self.hosts > 1
        return name + 1 + max(2 * name + 1, len("not ") + name) if roomy else name

    @property
    def room(self) -> int:
        return max(self.width - self.label_width - len("   00:00:00  ▏"), 1)


def paint(row: Row, odd: bool, chosen: bool, look: Look, console: Console) -> list[Strip]:
    ground: Ground = "cursor" if chosen else "page"
    base, quiet = look.ink("plain", ground), look.ink("quiet", ground)
    gutter, left, room = _gutter(row, odd, ground, look), 0 if look.wrap else look.left, look.room
    strips = []
    for body in _body(row.first, odd, ground, look, console):
        if body.cell_length > left + room:
            body = Strip([*body.crop(left, left + room - 1), Segment("…", quiet)], room)
        elif left:
            body = body.crop(left, body.cell_length)
        rest = Segment(" " * (room - body.cell_length), base)
        strips.append(Strip([*gutter, Segment("▏", quiet), *body, rest], look.width))
        gutter = [Segment(" " * (look.width - room - 1), base)]
    return strips


def match_column(entry: Entry, look: Look) -> int | None:
    """Return the cell at which the first match ends."""
    text = _shown(entry, look, colours=False).expandtabs()
    found = _pattern(look.search).search(text)
    return cell_len(text[: found.end()]) if found else None


def _shown(entry: Entry, look: Look, colours: bool) -> str:
    text = log_wording.log_text(entry, colours, clipped=True)
    return text[stamp.end() :] if look.brief and (stamp := _STAMP.match(text)) else text


def _pattern(search: str) -> re.Pattern[str]:
    return re.compile(re.escape(search), re.IGNORECASE if search == search.lower() else 0)


def _body(entry: Entry, odd: bool, ground: Ground, look: Look, console: Console) -> list[Strip]:
    tone = _LEVEL_TONES[entry.level]
    if tone == "plain":
        tone = "warn" if odd else "accent" if entry.stream == "tpudeck" else tone
    safe, style = _shown(entry, look, look.ink.colour), look.ink(tone, ground)
    if safe.isprintable() and not look.search and not (look.wrap and cell_len(safe) > look.room):
        return [Strip([Segment(safe, style)])]  # most lines, and Text takes ten times as long
    text = Text.from_ansi(safe)
    text.spans = [span for span in text.spans if _is_legible(span.style)]
    text.expand_tabs(8)
    if look.search:
        text.highlight_regex(_pattern(look.search), _MATCH)
    lines = text.wrap(console, look.room, overflow="fold") if look.wrap else [text]
    return [Strip(Segment.apply_style(line.render(console), style)) for line in lines]


def _is_legible(style: Style | str) -> bool:
    """Refuse a trainer's black or white, which may be the colour of the page."""
    if isinstance(style, str) or style.color is None or style.bgcolor:
        return True
    return style.color.number not in (0, 7, 15)


def _gutter(row: Row, odd: bool, ground: Ground, look: Look) -> list[Segment]:
    ink, entry, label = look.ink, row.first, log_wording.who(row)
    if folded := len(row.entries) > 1:
        room = look.label_width - len(label) - 1
        if room > 0 and len(which := log_wording.which(row.workers, look.hosts)) <= room:
            label = f"{label} {which:>{room}}"
    style = _label_style(ink, ground, None if folded else entry.worker, odd)
    return [
        Segment(log_wording.ODD if odd else " ", ink("warn", ground)),
        Segment(_LEVEL_SIGNS[entry.level], ink(_LEVEL_TONES[entry.level], ground)),
        Segment(f" {log_wording.clock(entry)} ", ink("quiet", ground)),
        Segment(label, style),
        Segment(" " * (look.label_width - len(label) + 1), ink("plain", ground)),
    ]


@functools.lru_cache(1024)
def _label_style(ink: Inks, ground: Ground, worker: int | None, odd: bool) -> Style:
    if odd:
        return ink("warn", ground) + Style(bold=True, reverse=True)
    if worker is None:
        return ink("quiet", ground)
    return ink("plain", ground) + Style(color=ink.hue(worker).color)
