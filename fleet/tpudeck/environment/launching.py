"""The environment of a run: what its setup installs, and how that is replayed."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpudeck.environment import programs, remote
from tpudeck.environment.wishes import pip_arguments, python_version
from tpudeck.errors import InvalidInput
from tpudeck.model.runs import RunSpec
from tpudeck.model.slices import Slice

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

BIN = "~/.tpudeck/env/bin"
_REPLAY = "tpudeck.environment.host.replay"
_MAY_USE_APT = re.compile(r"\b(apt|apt-get|dpkg)\b|\.sh\b")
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
    from tpudeck.environment.host.project import sources

    lists = [] if spec.sync is None else sources(Path(os.path.expanduser(spec.sync)))
    # A lock may be ignored on purpose, and the host then reads the lists that it does get.
    usable = (
        lists if "requirements.txt" in lists else [*lists, "pyproject.toml", "requirements.txt"]
    )
    unsent = lists and sent is not None and not set(usable).intersection(sent)
    if unsent and not (spec.setup or spec.pip):
        raise InvalidInput(
            f"{lists[0]} is ignored, so the hosts would not get it and would install nothing."
            " Take it out of .gitignore, or name the packages with --pip."
        )
    return _plan(spec, bool(lists))


def plan_again(spec: RunSpec, earlier: RunSpec, environment: str, moved: bool) -> str:
    """For an earlier run's stored code. On other hosts it gets the versions that it had."""
    wishes = _wishes(environment)
    fresh = _wishes(_plan(spec, bool(wishes.get("install", {}).get("project"))))
    same = (spec.pip, spec.python, spec.setup) == (earlier.pip, earlier.python, earlier.setup)
    if moved and same and "pins" in wishes and not spec.rerun_setup:
        fresh["pins"] = wishes["pins"]
    return json.dumps(fresh) if fresh else ""


def _plan(spec: RunSpec, lists_packages: bool) -> str:
    pip, python = pip_arguments(spec.pip), python_version(spec.python)
    project = lists_packages and not (spec.setup or pip)
    if not (pip or python or project):
        return ""
    usual = not project and bool(pip or not spec.setup)
    install = {"pip": pip, "python": python, "project": project, "usual": usual}
    return json.dumps({"install": install | ({"again": True} if spec.rerun_setup else {})})


def setup_key(spec: RunSpec, environment: str) -> str:
    """A host skips the setup script if its last one had the same key. An empty key never skips.

    There is a key only where the script just installs packages, from lists that are in sight here.
    """
    from tpudeck.environment.host import project

    wishes = _wishes(environment).get("install", {})
    if spec.sync is None or spec.rerun_setup or (spec.setup and not spec.skip_setup):
        return ""
    if project.installs_a_copy(wishes.get("pip", [])):
        return ""
    folder = Path(os.path.expanduser(spec.sync))
    names = [*project.lists(folder, wishes), ".python-version"]
    texts = list(project.texts([str(folder / name) for name in names]).values())
    return hashlib.sha256(json.dumps([environment, spec.env, texts]).encode()).hexdigest()[:32]


def setup_script(spec: RunSpec, environment: str, skipped_on: Sequence[str] = ()) -> str | None:
    """The user's own setup is left out on the hosts whose disks `skipped_on` names."""
    wishes, own = _wishes(environment), spec.setup
    if own and skipped_on:
        own = _SKIP.format(disks="|".join(map(shlex.quote, skipped_on))) + own
    pins = wishes.get("pins", {})
    replays = pins.get("python") or pins.get("packages")
    wishes["apt"] = bool(_MAY_USE_APT.search(spec.setup or ""))
    if not (replays or wishes["apt"] or "install" in wishes):
        return own
    script = _SCRIPT.format(program=programs.COMMAND, packed=programs.pack(_REPLAY, wishes))
    script += _OWN_SETUP.format(setup=f":\n{own}") if own else ""
    return script + "tpudeck_environment after\n" * bool(replays)


def is_pinned(environment: str) -> bool:
    return "pins" in _wishes(environment)


async def pinned(pool: "SshPool", slice: Slice, spec: RunSpec, environment: str) -> str:
    """The same environment, held to the versions that worker 0 has now."""
    # A plain run on a bare host does not pay for starting Python.
    ask = f"{programs.COMMAND} read"
    ask = ask if spec.setup else f"if {_HAS_PACKAGES}; then {ask}; else echo {{}}; fi"
    pins = await remote.ask(pool, slice, 0, _REPLAY, {}, command=ask)
    return json.dumps(_wishes(environment) | {"pins": pins})


def _wishes(environment: str) -> dict[str, Any]:
    return dict(json.loads(environment or "{}"))
