"""What is installed in a folder, as requirements that would install the same again."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(folders: Iterable[str | Path]) -> dict[str, str]:
    """Return a pin for each package, from its folder's name. Reading metadata takes far longer."""
    found: dict[str, str] = {}
    for folder in filter(None, folders):
        for info in sorted(Path(folder).glob("*.dist-info")):
            name, _, version = info.stem.rpartition("-")
            name = canonical(name)
            found.setdefault(name, _origin(name, info) or f"{name}=={version}")
    return found


def _origin(name: str, info: Path) -> str | None:
    try:
        origin = json.loads((info / "direct_url.json").read_text())
    except (OSError, ValueError):
        return None
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:"):  # the next host's home may lie elsewhere
        path, home = Path(unquote(urlsplit(url).path)).resolve(), Path.home().resolve()
        place = f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path)
        return f"-e {place}" if origin.get("dir_info", {}).get("editable") else place
    return f"{name} @ {url}" + (f"#subdirectory={s}" if (s := origin.get("subdirectory")) else "")


def as_arguments(pin: str) -> list[str]:
    place = pin.removeprefix("-e ")
    place = str(Path(place).expanduser()) if place.startswith("~/") else place
    return ["-e", place] if pin.startswith("-e ") else [place]
