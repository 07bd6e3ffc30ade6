"""Bring the trainer's environment to what was asked for, with a runtime for the host's chips."""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages, project
from tpudeck_agent.environment.machine import ROOT, hardware, require_git
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.requirements import USUAL, Requirements
from tpudeck_agent.environment.venvs import InstallFailed, Venv
from tpudeck_agent.protocol.layout import Layout

# With these, the user has taken charge of what is installed.
_OWN_CHOICE = re.compile(r"(?:^| )(?:--no-deps|--resolution|torch(?:.xla|.tpu)?(?![-\w]))")
# By chips: the runtime's packages, and the extra that brings them to each framework. Where there
# are two frameworks, the first decides, since PyTorch/XLA depends on JAX for its kernels.
_RUNTIMES = {
    "tpu": (r"libtpu(?:.nightly)?", {"torch-xla": "tpu", "jax": "tpu"}),
    "gpu": (r"jax.cuda\d+.plugin", {"jax": "cuda12"}),
}
_OTHER_RUNTIMES = r"torch.tpu|tensorflow.tpu|nvidia.cuda.runtime.*"


def setup(in_use: bool, **requirements: Any) -> None:
    """`tpudeck setup` on one worker."""
    with Venv().locked() as venv:
        if not in_use:  # the next launch must look at its packages again
            Path(Layout(str(ROOT)).set_up).unlink(missing_ok=True)
        install(venv, Requirements(**requirements), in_use)


def install(venv: Venv, asked: Requirements, in_use: bool = False) -> None:
    """Install the requirements, unless that has been done. `in_use` forbids any change."""
    python, allowed = project.pythons(asked)
    files = project.texts(project.package_lists(Path(), asked, hardware()))
    poetry = asked.facts.get(hardware(), {}).get("lists", [])
    text = "\n".join([" ".join(asked.pip), *files, *poetry])
    key = _digest([text, python, asked.usual, hardware(), *project.read_by_build(Path(), asked)])
    before = venv.notes.get("done", {}).get(key)
    stale = asked.again or project.installs_a_copy(asked.pip)
    if (before == _digest(venv.installed()) and not stale) or (before and in_use):
        say("the environment is up to date")
        return
    if in_use:
        raise Failed(
            "Its packages would change under a live run. Stop that with `tpudeck kill`, or give"
            " --pip to `tpudeck run --replace`."
        )
    if "git+" in text:
        require_git()
    venv.ensure(python, allowed)
    venv.options = ["--reinstall"] if asked.again else []
    try:
        indexes = _install_packages(venv, asked, text)
    except InstallFailed as error:
        if python or not error.python:
            raise
        say(f"the packages are not made for Python {venv.version}, but are for {error.python}")
        venv.ensure(error.python)
        indexes = _install_packages(venv, asked, text)
    now = venv.installed()
    venv.note(
        done=venv.notes.get("done", {}) | {key: _digest(now)},
        indexes=list(dict.fromkeys(venv.notes.get("indexes", []) + indexes + venv.pages)),
    )
    has = f"Python {venv.version}" + (f", {now['jax']}" if "jax" in now else "")
    if _lacks_runtime(venv):
        say(f"installed {has}, but nothing that can use the {hardware().upper()}, such as JAX")
    else:
        say(f"ready: {has}")


def _install_packages(venv: Venv, asked: Requirements, text: str) -> list[str]:
    """Install what `text` lists. Returns the lines that say where those packages are."""
    pip, had, indexes = asked.pip, venv.installed(), project.indexes(text)
    if asked.project:
        indexes = project.install(venv, asked.facts, indexes)
    usual = asked.usual and not (venv.notes.get("borrowed") or _OWN_CHOICE.search(text))
    missing = [name for name in USUAL if usual and name not in had]
    if venv.notes.get("borrowed") and _host_has(pip):
        pip = []
    if missing or pip:
        say(f"installing {' '.join(word for word in missing + pip if '://' not in word)}")
        venv.install(*missing, *pip)
    _ensure_runtime(venv, had, text, indexes)
    return indexes


def _host_has(pip: list[str]) -> bool:
    """Whether the host's Python has all these names. uv cannot tell, and would fetch them again."""
    own = packages.installed(sys.path)
    return all(packages.canonical(word) in own for word in pip)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _ensure_runtime(venv: Venv, had: dict[str, str], asked: str, indexes: list[str]) -> None:
    """Add the chips' runtime. With a laptop's pin, `jax==X`, a TPU host would train on its CPU."""
    now = venv.installed()
    runtime, extras = _RUNTIMES.get(hardware(), ("", {}))
    if not (framework := next((name for name in extras if name in now), None)):
        return
    present = [name for name in now if re.fullmatch(runtime, name)]
    unchanged = all(now[name] == had.get(name) for name in (framework, *present))
    if present and (unchanged or _is_pinned(venv, runtime, asked)):
        return
    if not now[framework].startswith(framework):  # from a folder, which says nothing of versions
        return
    requirement = now[framework].replace(framework, f"{framework}[{extras[framework]}]", 1)
    bounds = re.findall(rf"""(?m)(?:^|[\s"'])({runtime} *[<>!][\w<>=!., ]*\d)""", asked)
    say(f"installing {requirement}")
    try:
        venv.install(requirement, *bounds, lines=indexes)
    except Failed:
        if not (present and bounds):
            raise
        say(f"keeping {now[present[0]]}, since the project asks for {bounds[0]}")


def _lacks_runtime(venv: Venv) -> bool:
    """Whether nothing in the environment can use this host's chips."""
    if hardware() not in _RUNTIMES or venv.notes.get("borrowed"):
        return False
    runtimes = f"{_RUNTIMES[hardware()][0]}|{_OTHER_RUNTIMES}"
    return not any(re.fullmatch(runtimes, name) for name in venv.installed())


def _is_pinned(venv: Venv, runtime: str, asked: str) -> bool:
    """Whether the user, a lock file or another package has chosen its very version."""
    chosen = rf"""(?m)(?:^|[\s"']){runtime} *(?:==|@)|^name = "{runtime}"|--resolution"""
    if re.search(chosen, asked):
        return True
    own = "jax-", "torch_xla-"
    return any(
        re.search(rf"(?m)^Requires-Dist: {runtime} ?\(?==", metadata.read_text(errors="replace"))
        for metadata in venv.site.glob("*.dist-info/METADATA")
        if not metadata.parent.name.startswith(own)
    )
