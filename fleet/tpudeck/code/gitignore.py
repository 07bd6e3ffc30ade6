"""Read and apply .gitignore files.

Git tests each pattern against one path, and never looks inside a folder that it ignores. Libraries
match a folder's pattern against all that is below it too, which gets negations wrong.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(r"(?<![^/])\*{2,}(?:/|$)|\*|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|\\?.")
_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


class Rule(NamedTuple):
    pattern: re.Pattern[str]  # for a whole path from the top of the repository
    ignores: bool
    folders_only: bool

    def matches(self, path: str, is_folder: bool) -> bool:
        return (is_folder or not self.folders_only) and bool(self.pattern.fullmatch(path))


def is_ignored(path: str, is_folder: bool, rules: list[Rule]) -> bool:
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path, is_folder)), False)


def read_rules(file: Path, base: str) -> list[Rule]:
    rules = []
    text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    for line in text.split("\n"):
        glob = re.sub(r"(?<!\\) +$", "", line).removeprefix("!")
        folders_only, glob = glob.endswith("/"), glob.removesuffix("/")
        if not glob or line.startswith("#"):
            continue
        tokens = _TOKEN.findall(glob.removeprefix("/") if "/" in glob else f"**/{glob}")
        with suppress(re.error):  # git passes over a malformed line
            pattern = re.compile(re.escape(base) + "".join(map(_translate, tokens)), re.DOTALL)
            rules.append(Rule(pattern, not line.startswith("!"), folders_only))
    return rules


def _translate(token: str) -> str:
    if token.startswith("**"):
        return "(?:.*/)?" if token.endswith("/") else ".+"
    if token in ("[", "\\"):
        raise re.error("it is never closed")
    if token.startswith("["):
        negated = token[1] in "!^"
        members = re.findall(r"\[:\w+:\]|\\?.", token[1 + negated : -1])
        inside = (_CLASSES.get(m) or (m if m == "-" else re.escape(m[-1])) for m in members)
        return f"(?!/)[{'^' * negated}{''.join(inside)}]"
    return {"*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token[-1])
