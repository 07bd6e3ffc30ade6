"""List what is to be synced from a folder.

Git tests each pattern against one path, and never looks inside a folder that it ignores. Libraries
match a folder's pattern against all that is below it too, which gets negations wrong.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NEVER = {".git", ".env", "__pycache__"}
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


class _Rule(NamedTuple):
    pattern: re.Pattern[str]  # for a whole path from the top of the repository
    ignores: bool
    folders_only: bool

    def matches(self, path: str, is_folder: bool) -> bool:
        return (is_folder or not self.folders_only) and bool(self.pattern.fullmatch(path))


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Relative names, a folder before what it holds. Sockets and devices are left out."""
    root = root.resolve()
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules, above, way = _read(_git_folder(top) / "info/exclude", ""), "", []
    for part in root.relative_to(top).parts:
        rules += _read(top / above / ".gitignore", above)
        way.append(above + part)
        above += f"{part}/"
    if way and (
        any(_ignored(path, True, rules) for path in way)
        or all(_ignored(above + path.name, path.is_dir(), rules) for path in root.iterdir())
    ):  # it was asked for by name, so only the rules that pick among its files hold
        whole = [*way, f"{above}\0"]  # no file has that name, so only a wildcard matches it
        rules = [rule for rule in rules if not any(rule.matches(path, True) for path in whole)]
    for path, status in _walk(top, above, rules):
        yield path.removeprefix(above), status


def _walk(top: Path, inside: str, rules: list[_Rule]) -> Iterator[tuple[str, os.stat_result]]:
    entries = {entry.name: entry for entry in os.scandir(f"{top}/{inside}")}
    if ".gitignore" in entries:
        rules = rules + _read(top / inside / ".gitignore", inside)
    for last, entry in sorted(entries.items()):
        name, is_folder = inside + last, entry.is_dir(follow_symlinks=False)
        if last in _NEVER or (rules and _ignored(name, is_folder, rules)):
            continue
        if entry.is_symlink() or entry.is_file():
            yield name, entry.stat(follow_symlinks=False)
        # This machine's virtual environment is no use there.
        elif is_folder and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
            yield name, entry.stat()
            yield from _walk(top, f"{name}/", rules)


def _git_folder(top: Path) -> Path:
    """In a submodule or a linked worktree, `.git` is a file that points to it."""
    folder = top / ".git"
    with suppress(OSError):
        folder = top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder


def _ignored(path: str, is_folder: bool, rules: list[_Rule]) -> bool:
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path, is_folder)), False)


def _read(file: Path, base: str) -> list[_Rule]:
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
            rules.append(_Rule(pattern, not line.startswith("!"), folders_only))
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
