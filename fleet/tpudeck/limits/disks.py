"""Guess from a run's words whether it saves where a deletion would destroy it. Pure functions."""

import posixpath
import re
from string import Template

from tpudeck.model.run_spec import RunSpec

_KEY = r"[\w.-]*(?:checkpoints?|ckpts?|output|out|save)[_.-]?(?:dir|directory|path|folder|root)"
_BARE = r"(?:checkpoints?|ckpt)"
_SETTING = re.compile(
    rf"""(?:--(?:{_KEY}|{_BARE})[= ]\s*|(?<![\w.-])(?:{_KEY})=)["']?([^-\s"';&|][^\s"';&|]*)""",
    re.IGNORECASE,
)
_BOOT_DISK = re.compile(r"~|\$\{?(HOME|PWD|TMPDIR)\b|/(tmp|home|root|var|opt|dev/shm)\b|[\w.]")


def on_the_boot_disk(spec: RunSpec) -> str | None:
    """The checkpoint folder, if it is on a host's own disk and is not to be collected."""
    words = [spec.command, *(f"{key}={value}" for key, value in spec.env.items())]
    text = Template(" ".join(words)).safe_substitute(spec.env)
    collected = [f"{posixpath.normpath(path)}/" for path in spec.collect]
    for path in [spec.checkpoints] if spec.checkpoints else _SETTING.findall(text):
        kept = f"{posixpath.normpath(path)}/".startswith(tuple(collected))
        if "://" not in path and _BOOT_DISK.match(path) and not kept:
            return str(path)
    return None
