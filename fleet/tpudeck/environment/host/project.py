"""What the project in the current folder says that it needs. Python 3.10 cannot read TOML."""

from __future__ import annotations

import collections
import itertools
import os
import re
from pathlib import Path
from typing import Any

from tpudeck.environment.host import uv
from tpudeck.environment.host.machine import Failed, hardware, say, succeeds
from tpudeck.environment.host.venvs import Unsolved, Venv

_LOCKS = "uv.lock", "pylock.toml", "poetry.lock", "pdm.lock"
# What projects call the extra, the group or the file for each kind of chip, the best first.
CHIP_NAMES = {
    "tpu": ("tpu", "tpus", "jax-tpu"),
    "gpu": ("gpu", "cuda12", "cuda", "cuda13", "jax-gpu"),
    "cpu": ("cpu",),
}
_FOR_CHIPS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
)
_NOT_THE_TRAINERS = re.compile(r"\..*|docs?|tests?|examples?|notebooks?|benchmarks?|demos?|ci|dev")
_INDEXES = re.compile(
    r"(?<!\S)(?:(?:-[if]|--(?:extra-)?index-url|--find-links)[ =]+\S+|--no-index)(?!\S)"
)
_MAIN_INDEX = re.compile(r"^(?:-i|--index-url)(?=[ =])")
_DEPENDS = re.compile(
    r"""^\s*(dependencies\s*=\s*\[\s*[^\]\s] | dynamic\s*=[^\]]*["']dependencies
        | \[tool\.poetry\.(group\.\w+\.)?dependencies\] | (tpu|gpu|cuda\d*)\s*=\s*\[
        | \[build-system\](?=(?s:.*)^\[project\]) | \[project\](?=(?s:.*)^\[build-system\]))""",
    re.MULTILINE | re.VERBOSE,
)
_INCLUDES = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_TAKE_A_PATH = "-e", "--editable", "-r", "--requirement", "-c", "--constraint", "-f", "--find-links"
_LOCKED = re.compile(r'^\[\[package\]\]\s+name = "(.+)"\s+version = "(.+)"', re.MULTILINE)


def read(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError:
        return ""
    # PowerShell saves `pip freeze > requirements.txt` as UTF-16.
    encoding = "utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return "\n".join(raw.decode(encoding, errors="replace").splitlines())


def sources(folder: Path, chips: str) -> list[str]:
    """The files to install from: a lock file alone, or else those that list anything."""
    if lock := next((name for name in _LOCKS if (folder / name).is_file()), None):
        return [lock]

    def lists_any(name: str) -> bool:
        return bool(re.search(r"(?m)^\s*[^#\s]", read(folder / name)))

    names = ["pyproject.toml"] if _DEPENDS.search(read(folder / "pyproject.toml")) else []
    if re.search(r"\bsetup\(", read(folder / "setup.py")) and "setuptools" in read(
        folder / "setup.py"
    ):
        names.append("setup.py")
    for_chips = [form.format(name) for name in CHIP_NAMES[chips] for form in _FOR_CHIPS]
    # A list for the chips is whole, unless it names nothing but their own packages.
    own = next(filter(lists_any, for_chips), None)
    if lists_any("requirements.txt") and not (own and _repeats(folder, own)):
        names.append("requirements.txt")
    if names or own:
        return [*names, own] if own else names
    nested = [
        path.relative_to(folder).as_posix()
        for path in folder.glob("*/requirements.txt")
        if not _NOT_THE_TRAINERS.fullmatch(path.parent.name)
    ]
    return list(filter(lists_any, nested)) if len(nested) == 1 else []


def _repeats(folder: Path, name: str) -> bool:
    """Whether that list has most of requirements.txt's packages, and so stands in its place."""
    general, own = (
        set(re.findall(r"(?m)^\s*(\w[\w.-]*)", read(folder / each).lower()))
        for each in ("requirements.txt", name)
    )
    return 2 * len(general & own) >= len(general) > 0


def lists(folder: Path, wishes: dict[str, Any], chips: str) -> list[str]:
    """The files that say what this install is to bring."""
    named = [word for word in wishes.get("pip", []) if word.endswith(".txt")]
    if not wishes.get("project"):
        return named
    return [*named, *sources(folder, chips), "pyproject.toml", "setup.cfg"]


def indexes(text: str) -> list[str]:
    return _INDEXES.findall(re.sub(r"(?m)(^|\s)#.*", "", text))


def installs_a_copy(pip: list[str]) -> bool:
    """Whether pip is given a folder or a wheel, which can change under the same name."""
    return any(
        re.fullmatch(r"(\.|[\w~-]*/)[^:]*|[^:]+\.whl", word) and before not in _TAKE_A_PATH
        for before, word in itertools.pairwise(["", *pip])
    )


def texts(names: list[str]) -> dict[Path, str]:
    """These files, and those that they include."""
    found: dict[Path, str] = {}
    waiting = [Path(name) for name in names]
    while waiting:
        if (path := waiting.pop().resolve()) not in found:
            found[path] = read(path)
            waiting += [path.parent / name for name in _INCLUDES.findall(found[path])]
    return found


def python() -> tuple[str | None, str]:
    """The version that it asks for, and those that it allows."""
    asked = re.search(r"(?m)^\s*[a-z@-]*(3\.\d+)", read(Path(".python-version")))
    pattern = r"""(?m)^\s*requires-python\s*=\s*["'](.+?)["']"""
    allowed = re.search(pattern, read(Path("pyproject.toml")))
    return asked[1] if asked else None, allowed[1] if allowed else ""


def install(venv: Venv, facts: dict[str, Any], indexes: list[str]) -> list[str]:
    """`facts` were read on the user's machine. Returns the indexes as later installs need them."""
    if not (names := sources(Path(), hardware())):
        return indexes
    own = facts.get(hardware(), {})
    extras, groups, lines = (own.get(key, []) for key in ("extras", "groups", "lists"))
    parts = [*(f"the extra {name}" for name in extras), *(f"the group {name}" for name in groups)]
    say(f"installing from {' and '.join(names + parts)}")
    builds = "[build-system]" in read(Path("pyproject.toml")) or "setup.py" in names
    itself = ["-e", f".[{extras[0]}]" if extras else "."] if builds else []
    with_extras, with_groups = [f"--extra={n}" for n in extras], [f"--group={n}" for n in groups]
    if names == ["uv.lock"]:
        os.environ["UV_PROJECT_ENVIRONMENT"] = str(venv.folder)
        os.environ.pop("VIRTUAL_ENV", None)
        options = "--frozen", "--inexact", "--no-dev", "--python", venv.python
        if not succeeds(uv.program(), "sync", *options, *with_extras, *with_groups, *venv.options):
            raise Failed("uv could not install uv.lock, and says why above. Try `uv lock`.")
        return indexes
    if names == ["pylock.toml"]:
        venv.install("-r", "pylock.toml")
        if itself:
            venv.install("--no-deps", "-e", ".")
        return indexes

    files = [word for name in names if name.endswith(".txt") for word in ("-r", name)]
    locked = []
    if names[0] in _LOCKS:
        (venv.folder / "locked.txt").write_text(_constraints(read(Path(names[0]))))
        locked = ["-c", (venv.folder / "locked.txt").as_uri()]
    if facts.get("poetry"):  # Poetry installs the dependencies even if there is no package
        venv.install(*files, *locked, lines=lines)
        _try_itself(venv)
        return indexes
    declared = names[0] in ("pyproject.toml", *_LOCKS)
    package = [
        *(itself or (["-r", "pyproject.toml", *with_extras] if declared else [])),
        *with_groups,
    ]
    if files and package and any(map(_MAIN_INDEX.match, indexes)):
        # That index is for the file's packages, and would hide PyPI from the project's own.
        venv.install(*files)
        files, indexes = [], [_MAIN_INDEX.sub("--extra-index-url", line) for line in indexes]
    try:
        venv.install(*package, *files, *locked, lines=lines)
    except Unsolved as error:
        # Many a setup.py beside a requirements.txt is stale, and its README never runs it.
        if error.python or declared or not (files and package):
            raise
        venv.install(*files)
        _try_itself(venv)
    return indexes


def _try_itself(venv: Venv) -> None:
    if uv.install(venv.python, "--no-deps", "-e", ".") is not None:
        say("the project itself could not be installed, so only its own folder can import it")


def _constraints(lock: str) -> str:
    """A package that is locked at several versions is left to the markers that choose one."""
    versions = collections.defaultdict(set)
    for name, version in _LOCKED.findall(lock):
        versions[name].add(version)
    return "".join(f"{name}=={min(each)}\n" for name, each in versions.items() if len(each) == 1)
