"""The environment of a run: what its setup installs, and how that is replayed."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpudeck.config.requirements import pip_arguments, python_version
from tpudeck.errors import InvalidInput
from tpudeck.hosts import program_loader, programs
from tpudeck.model.runs import RunSpec
from tpudeck.model.slices import Slice

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

BIN = "~/.tpudeck/env/bin"
_REPLAY = "tpudeck_agent.environment.replay"
_MAY_USE_APT = re.compile(r"\b(apt|apt-get|dpkg)\b|\.sh\b")
_MAY_USE_PIP = re.compile(r"\bpip3? +install\b|\.sh\b")
_SCRIPT = """\
tpudeck_environment() {{
{program} "$1" <<'TPUDECK'
{packed}
TPUDECK
}}
tpudeck_environment before || exit
"""
# In a subshell, so that its `cd`, `exec` or `exit 0` does not keep the last step from running.
# With `||` after it, bash would ignore a `set -e` inside.
_OWN_SETUP = """\
(
if [ -d "$HOME/.tpudeck/env" ]; then
  export VIRTUAL_ENV="$HOME/.tpudeck/env"
  export PATH="$HOME/.tpudeck/env/bin:$PATH:$HOME/.tpudeck/tools/bin${{UV:+:${{UV%/*}}}}"
fi
{setup}
)
status=$?
[ "$status" = 0 ] || exit "$status"
"""
_SKIP = 'case "$TPUDECK_DISK" in {disks}) echo "tpudeck: skipped, as asked"; exit 0;; esac\n'
# Whether an environment or the host's own pip holds anything, whichever launch put it there.
_HAS_PACKAGES = f"[ -d {BIN} ] || ls -d ~/.local/lib/python*/site-packages > /dev/null 2>&1"


def check(spec: RunSpec) -> None:
    pip_arguments(spec.pip)
    python_version(spec.python)


def plan(spec: RunSpec, sent: Collection[str] | None = None) -> str:
    """`sent` names the files that the sync takes, where that is known."""
    if spec.sync is None:
        return _written(_plan(spec, None), {})
    from tpudeck.code import pyproject
    from tpudeck_agent.environment.project import LOCKS

    folder, facts = Path(os.path.expanduser(spec.sync)), None
    if not (spec.setup or spec.pip) and (lists := _sources(folder)):
        # A lock may be ignored on purpose, and the host then reads the lists that it does get.
        unsent = [name for name in lists if name in LOCKS and sent is not None and name not in sent]
        usable = _sources(folder, unsent) or ["pyproject.toml"]
        if sent is not None and not set(usable).intersection(sent):
            raise InvalidInput(
                f"{lists[0]} is ignored, so the hosts would not get it and would install nothing."
                " Take it out of .gitignore, or name the packages with --pip."
            )
        facts = pyproject.facts(folder) | {"unsent": unsent}
    installs = spec.setup or spec.pip or facts
    return _written(_plan(spec, facts), pyproject.version_variables(folder) if installs else {})


def plan_again(spec: RunSpec, earlier: RunSpec, environment: str, moved: bool) -> str:
    """For an earlier run's stored code. On other hosts it gets the versions that it had."""
    wishes = _wishes(environment)
    install = wishes.get("install", {})
    fresh = _plan(spec, install.get("facts", {}) if install.get("project") else None)
    same = (spec.pip, spec.python, spec.setup) == (earlier.pip, earlier.python, earlier.setup)
    if moved and same and "pins" in wishes and not spec.rerun_setup:
        fresh["pins"] = wishes["pins"]
    return _written(fresh, wishes.get("variables", {}))


def _plan(spec: RunSpec, facts: dict[str, Any] | None) -> dict[str, Any]:
    """`facts` are those of a project that lists packages."""
    pip, python = pip_arguments(spec.pip), python_version(spec.python)
    project = facts is not None and not (spec.setup or pip)
    if not (pip or python or project):
        return {}
    usual = not project and bool(pip or not spec.setup)
    install: dict[str, Any] = {"pip": pip, "python": python, "project": project, "usual": usual}
    install |= {"facts": facts} if project else {}
    return {"install": install | ({"again": True} if spec.rerun_setup else {})}


def _written(wishes: dict[str, Any], variables: dict[str, str]) -> str:
    wishes |= {"variables": variables} if variables else {}
    return json.dumps(wishes) if wishes else ""


def _sources(folder: Path, unsent: Collection[str] = ()) -> list[str]:
    """For any kind of chip."""
    from tpudeck_agent.environment import project

    found = (project.sources(folder, chips, unsent) for chips in project.CHIP_NAMES)
    return list(dict.fromkeys(name for names in found for name in names))


def describe(spec: RunSpec, environment: str, chips: str) -> str:
    """One line on what the hosts will install. It is empty where the user has said so."""
    from tpudeck_agent.environment import project

    if spec.only_watches or spec.setup or spec.pip:
        return ""
    install = _wishes(environment).get("install", {})
    if install.get("usual"):
        return "The hosts install JAX, Flax, Optax, Orbax and gcsfs."
    if spec.sync is None:
        return "The hosts install the project's packages." if install else ""
    folder = Path(os.path.expanduser(spec.sync))
    facts = install.get("facts", {})
    unsent = facts.get("unsent", ())
    if install and (names := project.sources(folder, chips, unsent)):
        names += project.parts(names, facts.get(chips, {}))
        return f"The hosts install from {', '.join(names)}."
    why = "the folder has no list of packages"
    if others := _sources(folder, unsent):
        why = f"{others[0]} is for other chips"
    elif conda := next(folder.glob("environment.y*ml"), None):
        why = f"{conda.name} is for conda"
    return f"Nothing is installed, since {why}. --pip or --setup installs some."


def setup_key(spec: RunSpec, environment: str) -> str:
    """A host skips the setup script if its last one had the same key. An empty key never skips.

    There is a key only where the script just installs packages, from lists that are in sight here.
    """
    from tpudeck_agent.environment import project

    wishes = _wishes(environment).get("install", {})
    if spec.sync is None or spec.rerun_setup or (spec.setup and not spec.skip_setup):
        return ""
    if project.installs_a_copy(wishes.get("pip", [])):
        return ""
    folder = Path(os.path.expanduser(spec.sync))
    names = [name for chips in project.CHIP_NAMES for name in project.lists(folder, wishes, chips)]
    names.append(".python-version")
    texts = list(project.texts([str(folder / name) for name in names]).values())
    texts += project.read_by_build(folder, wishes)
    return hashlib.sha256(json.dumps([environment, spec.env, texts]).encode()).hexdigest()[:32]


def setup_script(spec: RunSpec, environment: str, skipped_on: Sequence[str] = ()) -> str | None:
    """The user's own setup is left out on the hosts whose disks `skipped_on` names."""
    wishes, own = _wishes(environment), spec.setup
    if own and skipped_on:
        own = _SKIP.format(disks="|".join(map(shlex.quote, skipped_on))) + own
    pins = wishes.get("pins", {})
    replays = pins.get("python") or pins.get("packages")
    wishes["apt"] = bool(_MAY_USE_APT.search(spec.setup or ""))
    wishes["uses_pip"] = bool(_MAY_USE_PIP.search(spec.setup or ""))
    script = "".join(
        f"export {k}={shlex.quote(v)}\n" for k, v in wishes.get("variables", {}).items()
    )
    if not (replays or wishes["apt"] or wishes["uses_pip"] or "install" in wishes):
        return script + own if own else None
    script += _SCRIPT.format(
        program=program_loader.COMMAND, packed=program_loader.pack(_REPLAY, wishes)
    )
    script += _OWN_SETUP.format(setup=f":\n{own}") if own else ""
    return script + "tpudeck_environment after\n" * bool(replays)


def is_pinned(environment: str) -> bool:
    return "pins" in _wishes(environment)


async def pinned(pool: "SshPool", slice: Slice, spec: RunSpec, environment: str) -> str:
    """The same environment, held to the versions that worker 0 has now."""
    # A plain run on a bare host does not pay for starting Python.
    ask = f"{program_loader.COMMAND} read"
    ask = ask if spec.setup else f"if {_HAS_PACKAGES}; then {ask}; else echo {{}}; fi"
    pins = await programs.ask(pool, slice, 0, _REPLAY, {}, command=ask)
    return json.dumps(_wishes(environment) | {"pins": pins})


def _wishes(environment: str) -> dict[str, Any]:
    return dict(json.loads(environment or "{}"))
