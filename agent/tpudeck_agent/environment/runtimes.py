"""See that the installed framework can use the host's chips."""

import re

from tpudeck_agent.environment.machine import hardware
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.venvs import Venv

# By chips: the runtime's packages, and the extra that brings them to each framework. Where there
# are two frameworks, the first decides, since PyTorch/XLA depends on JAX for its kernels.
_RUNTIMES = {
    "tpu": (r"libtpu(?:.nightly)?", {"torch-xla": "tpu", "jax": "tpu"}),
    "gpu": (r"jax.cuda\d+.plugin", {"jax": "cuda12"}),
}
_OTHER_RUNTIMES = r"torch.tpu|tensorflow.tpu|nvidia.cuda.runtime.*"


def ensure(venv: Venv, had: dict[str, str], asked: str, indexes: list[str]) -> None:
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


def is_missing(venv: Venv) -> bool:
    """Whether nothing in the environment can use this host's chips."""
    if hardware() not in _RUNTIMES or venv.notes.get("borrowed"):
        return False
    runtimes = f"{_RUNTIMES[hardware()][0]}|{_OTHER_RUNTIMES}"
    return not any(re.fullmatch(runtimes, name) for name in venv.installed())


def _is_pinned(venv: Venv, runtime: str, asked: str) -> bool:
    """Whether the user, a lock file or another package has chosen its very version."""
    if re.search(
        rf"""(?m)(?:^|[\s"']){runtime} *(?:==|@)|^name = "{runtime}"|--resolution""", asked
    ):
        return True
    own = "jax-", "torch_xla-"
    return any(
        re.search(rf"(?m)^Requires-Dist: {runtime} ?\(?==", metadata.read_text(errors="replace"))
        for metadata in venv.site.glob("*.dist-info/METADATA")
        if not metadata.parent.name.startswith(own)
    )
