"""Find and install the packages that a project's files list.

Python 3.10 cannot read TOML, so what needs a parser comes from the user's machine, as `facts`.
"""

import collections
import itertools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import uv
from tpudeck_agent.environment.machine import hardware, succeeds
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.requirements import Requirements
from tpudeck_agent.environment.text_files import open_text
from tpudeck_agent.environment.venvs import InstallFailed, Venv

LOCKS = "uv.lock", "pylock.toml", "poetry.lock", "pdm.lock"
_BUILD_FILES = "pyproject.toml", "setup.py", "setup.cfg"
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
_NOT_THE_TRAINERS = re.compile(r"\..*|ci|dev|(doc|test|example|notebook|benchmark|demo|tool)s?")
_INDEXES = re.compile(
    r"(?<!\S)(?:(?:-[if]|--(?:extra-)?index-url|--find-links)[ =]+\S+|--no-index)(?!\S)"
)
_MAIN_INDEX = re.compile(r"^(?:-i|--index-url)(?=[ =])")
_DEPENDS = re.compile(
    r"""^\s*(dependencies\s*=\s*\[\s*[^\]\s] | dynamic\s*=[^\]]*["']dependencies
        | \[tool\.poetry\.(group\.\w+\.)?dependencies\]
        | (?i:core|(jax.)?(tpus?|gpu)|cuda\d*)\s*=\s*\[
        | \[build-system\](?=(?s:.*)^\[project\]) | \[project\](?=(?s:.*)^\[build-system\]))""",
    re.MULTILINE | re.VERBOSE,
)
_INCLUDES = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_TAKE_A_PATH = "-e", "--editable", "-r", "--requirement", "-c", "--constraint", "-f", "--find-links"
_LOCKED = re.compile(r'^\[\[package\]\]\s+name = "(.+)"\s+version = "(.+)"', re.MULTILINE)


def read(path: Path) -> str:
    try:
        with open_text(path, "replace") as file:
            return "\n".join(file.read().splitlines())
    except OSError:
        return ""


def sources(folder: Path, chips: str, unsent: Collection[str] = ()) -> list[str]:
    """Return the files to install from: a lock file alone, or else those that list anything."""
    for lock in LOCKS:
        if lock not in unsent and (folder / lock).is_file():
            return [lock]
    pyproject, setup = read(folder / "pyproject.toml"), read(folder / "setup.py")
    declared = _DEPENDS.search(pyproject)
    names = ["pyproject.toml"] if declared else []
    if re.search(r"\bsetup ?\(", setup) and re.search("setuptools|distutils", setup):
        names.append("setup.py")
    elif "[build-system]" in pyproject and "install_requires" in read(folder / "setup.cfg"):
        names.append("setup.cfg")
    files = _requirements(folder, chips)
    if not (files or declared):  # its JAX is then given the runtime for the chips
        files = _requirements(folder, "cpu")
    if names or files:
        return names + files
    nested = [
        [f"{inner.name}/{name}" for name in found]
        for inner in folder.glob("*/")
        if not _NOT_THE_TRAINERS.fullmatch(inner.name) and (found := _requirements(inner, chips))
    ]
    return nested[0] if len(nested) == 1 else []


def _requirements(folder: Path, chips: str) -> list[str]:
    def packages(name: str) -> set[str]:
        return set(re.findall(r"(?m)^\s*(\w[\w.-]*)", read(folder / name).lower()))

    def lists_any(name: str) -> bool:
        return bool(re.search(r"(?m)^\s*[^#\s]", read(folder / name)))

    names = ["requirements.txt"] if lists_any("requirements.txt") else []
    for_chips = (form.format(name) for name in CHIP_NAMES[chips] for form in _FOR_CHIPS)
    if not (own := next(filter(lists_any, for_chips), None)):
        return names
    # A list for the chips is whole if it has most of the general one's packages.
    general = packages("requirements.txt")
    return [own] if 2 * len(general & packages(own)) >= len(general) > 0 else [*names, own]


def parts(names: list[str], own: dict[str, Any]) -> list[str]:
    """Name the extras and groups that are installed with these sources."""
    if names == ["pylock.toml"]:
        return []
    return [f"the {kind} {name}" for kind in ("extra", "group") for name in own.get(f"{kind}s", [])]


def package_lists(folder: Path, asked: Requirements, chips: str) -> list[Path]:
    """Return the files that say what this install is to bring."""
    names = [word for word in asked.pip if word.endswith(".txt")]
    if asked.project:
        found = sources(folder, chips, asked.facts.get("unsent", ()))
        names += [*found, "pyproject.toml", "setup.cfg"]
    return [folder / name for name in names]


def read_by_build(folder: Path, asked: Requirements) -> list[str]:
    """Read the lists that the project's build may take its dependencies from."""
    text = "\n".join(read(folder / name) for name in _BUILD_FILES if asked.project)
    return texts(folder / name.lstrip("/") for name in re.findall(r"[\w./-]+\.(?:txt|in)\b", text))


def indexes(text: str) -> list[str]:
    return _INDEXES.findall(re.sub(r"(?m)(^|\s)#.*", "", text))


def installs_a_copy(pip: list[str]) -> bool:
    """Whether pip is given a folder or a wheel, which can change under the same name."""
    return any(
        re.fullmatch(r"(\.|[\w~-]*/)[^:]*|[^:]+\.whl", word) and before not in _TAKE_A_PATH
        for before, word in itertools.pairwise(["", *pip])
    )


def texts(files: Iterable[Path]) -> list[str]:
    """Read these files, and those that they include."""
    found: dict[Path, str] = {}
    waiting = list(files)
    while waiting:
        if (path := waiting.pop().resolve()) not in found:
            found[path] = read(path)
            waiting += [path.parent / name for name in _INCLUDES.findall(found[path])]
    return list(found.values())


def pythons(asked: Requirements) -> tuple[str | None, str]:
    """Return the version that the user or the project names, and those that the project allows."""
    if not asked.project:
        return asked.python, ""
    named = re.search(r"(?m)^\s*[a-z@-]*(3\.\d+)", read(Path(".python-version")))
    pattern = r"""(?m)^\s*requires-python\s*=\s*["'](.+?)["']"""
    allowed = re.search(pattern, read(Path("pyproject.toml")))
    python = asked.python or (named[1] if named else None)
    return python, allowed[1] if allowed else asked.facts.get("pythons", "")


def install(venv: Venv, facts: dict[str, Any], indexes: list[str]) -> list[str]:
    """Install the project in this folder. Returns the indexes as later installs need them."""
    if not (names := sources(Path(), hardware())):
        return indexes
    own = facts.get(hardware(), {})
    extras, groups, lines = (own.get(key, []) for key in ("extras", "groups", "lists"))
    say(f"installing from {' and '.join(names + parts(names, own))}")
    builds = "[build-system]" in read(Path("pyproject.toml")) or "setup.py" in names
    itself = []
    if builds and facts.get("package", True):
        itself = ["-e", f".[{','.join(extras)}]" if extras else "."]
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
    if names[0] in LOCKS:
        (venv.folder / "locked.txt").write_text(_constraints(read(Path(names[0]))))
        locked = ["-c", (venv.folder / "locked.txt").as_uri()]
    if facts.get("poetry"):  # Poetry installs the dependencies even if there is no package
        venv.install(*files, *locked, lines=lines)
        _try_itself(venv)
        return indexes
    declared = names[0] in ("pyproject.toml", *LOCKS)
    package = itself or (["-r", "pyproject.toml", *with_extras] if declared else [])
    package = [*package, *with_groups]
    if files and package and any(map(_MAIN_INDEX.match, indexes)):
        # That index is for the file's packages, and would hide PyPI from the project's own.
        venv.install(*files)
        files, indexes = [], [_MAIN_INDEX.sub("--extra-index-url", line) for line in indexes]
    try:
        venv.install(*package, *files, *locked, lines=lines)
    except InstallFailed as error:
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
    """Turn a lock into constraints. A package with several versions is left to its markers."""
    versions = collections.defaultdict(set)
    for name, version in _LOCKED.findall(lock):
        versions[name].add(version)
    return "".join(f"{name}=={min(each)}\n" for name, each in versions.items() if len(each) == 1)
