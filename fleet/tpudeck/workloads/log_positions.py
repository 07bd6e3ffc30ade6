"""Number a container's lines, so that a reader who comes back has neither a gap nor a repeat.

A kubelet gives no offsets, only the lines from a whole second on. So a position in a log is a
second, and how many lines from then on have been read. No I/O.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from tpudeck.model.workloads import NANO, Line
from tpudeck_agent.protocol.journal import Record
from tpudeck_agent.runner.lines import MAX_CHARS

# A copy that starts near the end of a log counts on from here, which leaves room for the rest.
MIDDLE = 10**9

_ROTATED = "Lines may be missing here: the node had rotated this log before they were read."
LOST = "Earlier lines went with the pod before they were read. Cloud Logging may have them."


class Position(Struct):
    begins: int = 0  # the second from which the copy started; 0 for the log's start
    number: int = 0  # of the last record
    newest: int = 0  # the latest time of any line
    recent: dict[int, int] = {}  # how many lines were read of each second from `since` on
    done: bool = False

    @property
    def since(self) -> int:
        """The second to ask from: one early, as stdout and stderr are not quite in order."""
        return max(self.begins, self.newest // NANO - 1)


class Reader:
    """Takes one answer, to a request for the lines from the position's `since` on."""

    def __init__(self, position: Position, attempt: int) -> None:
        self._position, self._attempt = position, attempt
        self._to_skip, self._skipped = sum(position.recent.values()), Counter[int]()

    def take(self, lines: Iterable[Line]) -> list[Record]:
        position, texts = self._position, []
        for at, text in lines:
            if self._to_skip and at <= position.newest:
                self._to_skip -= 1
                self._skipped[at // NANO] += 1
                continue
            if self._to_skip:
                self._to_skip, position.recent = 0, dict(self._skipped)
                texts.append((at, "tpudeck", _ROTATED))
            position.newest = max(position.newest, at)
            position.recent[at // NANO] = position.recent.get(at // NANO, 0) + 1
            texts += [(at, "stdout", piece) for piece in _pieces(text)]
        position.recent = {
            second: n for second, n in position.recent.items() if second >= position.since
        }
        first, position.number = position.number + 1, position.number + len(texts)
        return [
            (number, at / NANO, self._attempt, stream, text)
            for number, (at, stream, text) in enumerate(texts, first)
        ]


def before_the_middle(lines: Iterable[Line], attempt: int) -> list[Record]:
    records = Reader(Position(), attempt).take(lines)
    return [(number + MIDDLE - len(records), *rest) for number, *rest in records]  # type: ignore[misc]


def _pieces(text: str) -> list[str]:
    """Split a long line. Of a progress bar, keep only the last drawing."""
    text = text.rstrip("\r").rpartition("\r")[2]
    return [text[at : at + MAX_CHARS] for at in range(0, len(text), MAX_CHARS)] or [""]
