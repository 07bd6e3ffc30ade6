"""Read `--pip` and `--python` as people type them."""

import re
import shlex

from tpudeck.errors import InvalidInput

_MAX_PIP = 8192


def pip_arguments(text: str | None) -> list[str]:
    """Split as a shell would, though nothing else that a shell does happens to them."""
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise InvalidInput(f"Cannot read the packages: {str(error).lower()}.") from None
    if len(text or "") > _MAX_PIP or not all(map(str.isprintable, words)):
        raise InvalidInput("The packages are too many, or not plain text. Sync a requirements.txt.")
    return [bare for word in words if (bare := word.removesuffix(","))]


def python_version(text: str | None) -> str | None:
    if not (text := (text or "").strip()) or (text.startswith("/") and text.isprintable()):
        return text or None
    if not (found := re.fullmatch(r"(?:python|py)? ?(3\.\d{1,2}(?:\.\d+)?)", text.lower())):
        raise InvalidInput(
            f"{text!r} names no Python. Give a version such as 3.12, or a path on the hosts."
        )
    return found[1]
