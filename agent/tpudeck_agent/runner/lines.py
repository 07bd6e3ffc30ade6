"""Cut a stream of bytes into the lines that a person watching a terminal would have read."""

import codecs

MAX_CHARS = 64 * 1024
_BAR_SECONDS = 1.0


class LineCutter:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._bar_shown = float("-inf")
        self._erased = False

    def feed(self, data: bytes, now: float) -> list[str]:
        *whole, self._pending = (self._pending + self._decoder.decode(data)).split("\n")
        lines: list[str] = []
        for line in whole:
            if "\r" in line:
                *drawings, line = line.rstrip("\r").split("\r")
                lines += self._drawn_again(drawings)
            lines += _pieces(line)
        # A progress bar redraws for hours without a newline. Keep one finished drawing a second.
        redrawn = self._pending.rfind("\r", 0, len(self._pending.rstrip("\r")))
        if redrawn >= 0:
            drawings, self._pending = self._pending[:redrawn].split("\r"), self._pending[redrawn:]
            kept, last = self._drawn_again(drawings), drawings[-1]
            due = now - self._bar_shown >= _BAR_SECONDS
            if due and not kept and last.strip() and self._pending.strip():
                kept = _pieces(last)
            if kept:
                self._bar_shown = now
                lines += kept
        while len(self._pending) > MAX_CHARS:
            lines.append(self._pending[:MAX_CHARS])
            self._pending = self._pending[MAX_CHARS:]
        return lines

    def finish(self) -> list[str]:
        line, self._pending = self._pending + self._decoder.decode(b"", True), ""
        rest = line.rstrip("\r").rpartition("\r")[2]  # its last drawing
        return [rest] if rest else []

    def _drawn_again(self, drawings: list[str]) -> list[str]:
        """Return the drawings that follow an erasure.

        tqdm erases its bar to print a line, and then draws it again. That drawing alone says at
        which step the line was printed.
        """
        kept = []
        for drawing in filter(None, drawings):
            if self._erased and not drawing.isspace():
                kept += _pieces(drawing)
            self._erased = drawing.isspace()
        return kept


def _pieces(line: str) -> list[str]:
    return [line[at : at + MAX_CHARS] for at in range(0, len(line), MAX_CHARS)] or [""]
