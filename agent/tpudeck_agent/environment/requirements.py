"""What a launch or `tpudeck setup` asks a host to install."""

from dataclasses import dataclass, field
from typing import Any

USUAL = "jax", "flax", "optax", "orbax-checkpoint", "gcsfs"


@dataclass(frozen=True)
class Requirements:
    """Runs store this as JSON, so the fields keep their names."""

    pip: list[str] = field(default_factory=list)  # arguments for `uv pip install`
    python: str | None = None
    usual: bool = False  # add the USUAL packages
    project: bool = False  # install what the files in the run's folder list
    facts: dict[str, Any] = field(default_factory=dict)  # from the library's `pyproject.facts`
    again: bool = False  # reinstall what is there already
