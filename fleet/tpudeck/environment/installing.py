"""`tpudeck setup`."""

import os
import re
from typing import TYPE_CHECKING

from tpudeck.config.requirements import pip_arguments, python_version
from tpudeck.errors import HostError, InvalidInput
from tpudeck.hosts import programs
from tpudeck.model.credentials import redacted
from tpudeck.model.progress import Say, quiet
from tpudeck.model.views import SliceView

if TYPE_CHECKING:
    from tpudeck.fleet import Fleet

_FAILURES_SHOWN = 2


async def setup(
    fleet: "Fleet",
    target: str | SliceView,
    pip: str = "",
    python: str | None = None,
    say: Say = quiet,
) -> None:
    """Give every worker a Python with JAX for its chips, Flax, Optax, Orbax and `pip`.

    Packages that are there stay, unless `python` asks for another version.
    """
    if redacted(pip) != pip:
        raise InvalidInput(
            "There seems to be a credential in the packages, and every later run would store it."
            " Install them with the run: tpudeck run NAME 'COMMAND' --pip PACKAGE"
            " --env UV_EXTRA_INDEX_URL=URL."
        )
    wishes = {"pip": pip_arguments(pip), "python": python_version(python), "usual": True}
    view = await fleet.status(target, prices=False)
    wishes["in_use"] = has_live_run(view)
    pool, slice = await fleet.hosts.enter(view, say)

    async def install(worker: int, say: Say) -> None:
        await programs.ask(pool, slice, worker, "tpudeck_agent.environment.install", wishes, say)

    results = await programs.on_all(slice, install, say)
    if failures := programs.failures(results):
        failed = programs.named(worker for worker, result in enumerate(results) if result)
        heading = f"Setup failed on {failed} of {slice.ref.name}. It is safe to run again."
        raise HostError("\n".join([heading, *failures[:_FAILURES_SHOWN], *_left_here(pip)]))


def _left_here(pip: str) -> list[str]:
    return [
        f"{word} is on this machine, and setup sends no files. `tpudeck run --sync` sends a"
        " project, and installs its requirements."
        for word in pip_arguments(pip)
        if re.search(r"\.(txt|whl|toml)$|^\.", word) and os.path.exists(word)
    ][:1]


def has_live_run(view: SliceView) -> bool:
    """One that only watches does not count: the chips show whether anything trains."""
    return bool(view.run and view.run.command and not view.run.ended)
