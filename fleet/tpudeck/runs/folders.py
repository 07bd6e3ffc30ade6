"""List what is to be synced from a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tpudeck.runs.ignoring import Rule, is_ignored, read_rules

_NEVER = {".git", ".env", "__pycache__"}


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Relative names, a folder before what it holds. Sockets and devices are left out."""
    root = root.resolve()
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    rules, above, way = read_rules(_git_folder(top) / "info/exclude", ""), "", []
    for part in root.relative_to(top).parts:
        rules += read_rules(top / above / ".gitignore", above)
        way.append(above + part)
        above += f"{part}/"
    if way and (
        any(is_ignored(path, True, rules) for path in way)
        or all(is_ignored(above + path.name, path.is_dir(), rules) for path in root.iterdir())
    ):  # it was asked for by name, so only the rules that pick among its files hold
        whole = [*way, f"{above}\0"]  # no file has that name, so only a wildcard matches it
        rules = [rule for rule in rules if not any(rule.matches(path, True) for path in whole)]
    for path, status in _walk(top, above, rules):
        yield path.removeprefix(above), status


def _walk(top: Path, inside: str, rules: list[Rule]) -> Iterator[tuple[str, os.stat_result]]:
    entries = {entry.name: entry for entry in os.scandir(f"{top}/{inside}")}
    if ".gitignore" in entries:
        rules = rules + read_rules(top / inside / ".gitignore", inside)
    for last, entry in sorted(entries.items()):
        name, is_folder = inside + last, entry.is_dir(follow_symlinks=False)
        if last in _NEVER or (rules and is_ignored(name, is_folder, rules)):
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
