"""Which drawings of a bar reach the log."""

import pytest

from tpudeck_agent.runner.lines import LineCutter


def written(printed):
    """As tqdm writes when a line is printed at steps 10 and 20."""
    for n in range(1, 25):
        yield f"\r{n}/24"
        if n % 10 == 0:
            yield from ("\r     ", "\r", printed, f"\r{n}/24")


@pytest.mark.parametrize(
    "join", [list, lambda writes: ["".join(writes)]], ids=["singly", "at once"]
)
@pytest.mark.parametrize(
    ("printed", "expected"),
    [("", ["10/24", "20/24"]), ("loss\n", ["loss", "10/24", "loss", "20/24"])],
    ids=["on the other stream", "on the same stream"],
)
def test_the_drawing_that_follows_a_print_is_always_kept(join, printed, expected):
    cutter = LineCutter()
    lines = [line for text in join(written(printed)) for line in cutter.feed(text.encode(), 0)]
    assert [line for line in lines if line != "1/24"] == expected
