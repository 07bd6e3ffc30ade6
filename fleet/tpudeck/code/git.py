"""Ask git about the repository that a folder is in."""

import os
import subprocess
from pathlib import Path

from tpudeck.errors import InvalidInput

# A git hook or alias sets these, and they would lead to its repository instead of the folder's.
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def listed(folder: Path) -> set[str] | None:
    """Return the paths below the folder that git tracks or does not ignore; None outside git.

    A submodule or a nested repository is one path. A tracked file may have been deleted.
    """
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return None
    printed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if printed is None:
        return None
    return {path.rstrip("/") for path in printed.split("\0")} - {"", "."}


def top(folder: Path) -> Path:
    """Return the root of the work tree that the folder is in."""
    return (folder / (_git(folder, "rev-parse", "--show-cdup") or "")).resolve()


def exclude_files(top: Path) -> list[Path]:
    """Return the user's own file of patterns to ignore, and then the repository's."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    own = _git(top, "config", "--path", "--default", str(usual), "--get", "core.excludesFile")
    return [
        top / name for name in (own, _git(top, "rev-parse", "--git-path", "info/exclude")) if name
    ]


def _git(folder: Path, *words: str) -> str | None:
    """Return what git prints, or None if it finds no repository there."""
    env = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *words],
            env=env | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise InvalidInput(
            f"{folder} is in a git repository, and git is needed to list its files. Install git."
        ) from None
    complaint = done.stderr.decode(errors="replace").strip()
    if "not a git repository" in complaint:
        return None
    # git only warns of a folder that it cannot read, and lists the rest.
    if done.returncode or "could not open directory" in complaint:
        raise InvalidInput(f"git cannot list the files to sync in {folder}. It says: {complaint}")
    return os.fsdecode(done.stdout).removesuffix("\n")
