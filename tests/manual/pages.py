"""What the README and the manual show."""

import re
import shlex
from pathlib import Path

import click

from tpudeck_tui.cli import tpudeck
from tpudeck_tui.cli.options import Invocation

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, language):
    return [body for kind, body in _FENCE.findall(PAGES[page]) if kind == language]


def prose(page):
    return _FENCE.sub("", PAGES[page])


def shell_lines(page):
    """Each as its words."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def find(words):
    """The command that the words name, and those that are left."""
    command, context = tpudeck, click.Context(tpudeck)
    while words and isinstance(command, click.Group) and re.fullmatch("[a-z][-a-z]*", words[0]):
        command = command.get_command(context, verb := words[0])
        assert command, f"there is no command {verb}"
        words = words[1:]
    return command, words


def parse(words):
    """Raises unless the command takes these arguments."""
    command, rest = find(words)
    command.make_context("tpudeck", list(rest), obj=Invocation())


def every_command(group=tpudeck):
    for name in group.list_commands(context := click.Context(group)):
        yield (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from every_command(command)


def flags(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
