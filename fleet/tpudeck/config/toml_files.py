"""Read the TOML files that people write: settings, run files and spend.toml."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck_agent.environment.text_files import open_text

_NUMBERS = ("format", "ssh_port")  # taken in quotes too
_PASTED = re.compile(
    r"(?P<kept>"  # texts and comments
    r'"""(?:[^\\]|\\[\s\S])*?"{3,5}|"(?:[^"\\\n]|\\.)*"'
    r"|'''[\s\S]*?'{3,5}|'[^'\n]*'|#.*"
    r")|[^\S\n\t ]|[\u200b\ufeff]|^```\w*[^\S\n]*$",
    re.MULTILINE,
)


def read_toml(path: Path, example: str, newest_format: int) -> dict[str, Any]:
    """Read the file, or nothing if it is missing. `example` is a valid line, for the error."""
    try:
        with open_text(path) as file:
            content = parse_toml(file.read())
        if "\\x00" in repr(content).replace("\\\\", ""):  # repr also refuses an endless number
            raise ValueError("a text in it has a NUL")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"Cannot read {path}: {error}. It is TOML in UTF-8, such as: {example}"
        ) from None
    if isinstance(version := content.get("format"), int) and version > newest_format:
        raise InvalidInput(f"{path} was written for a newer tpudeck. Upgrade tpudeck.")
    return content


def parse_toml(text: str) -> dict[str, Any]:
    """Parse it, even if it was pasted from a web page with that page's spaces and code fence."""
    content = tomllib.loads(_PASTED.sub(lambda x: x["kept"] or " ", "\n".join(text.splitlines())))
    for key in _NUMBERS:
        if isinstance(value := content.get(key), str) and re.fullmatch(r" *[0-9]{1,9} *", value):
            content[key] = int(value)
    return content


def hint(word: str, choices: Collection[str], what: str = "keys") -> str:
    """Offer the nearest choice, or else list them all."""
    return did_you_mean(word, choices) or f" The {what} are {', '.join(choices)}."
