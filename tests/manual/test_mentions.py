"""The manual names only commands, flags and pages that exist, and leaves none of them out."""

import re

import pytest

from tests.manual import pages
from tests.manual.pages import PAGES, ROOT
from tpudeck_tui.cli import tpudeck


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^-\w ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_and_links_exist(page):
    for quoted in re.findall(r"`tpudeck ([^`]+)`", pages.prose(page)):
        command, rest = pages.find(quoted.split())
        named = {word for word in rest if re.fullmatch("--?[a-z][-a-z]*", word)}
        assert named - {"--help"} <= pages.flags(command), quoted
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", pages.prose(page)):
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target.read_text()), f"{path}#{anchor}"


def test_every_command_and_page_can_be_found():
    listed = set(re.findall(r"`([a-z][-a-z]*)", PAGES["docs/commands.md"]))
    verbs = {verb for verb in tpudeck.list_commands(None) if not pages.find([verb])[0].hidden}
    assert verbs <= listed
    linked = set(re.findall(r"\]\((?:docs/)?([-\w]+\.md)", "".join(PAGES.values())))
    assert {page.removeprefix("docs/") for page in PAGES} - linked == {"README.md"}
