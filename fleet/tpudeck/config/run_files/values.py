"""One field's value, from the forms that people write in a run file or pass in Python."""

import re
import shlex
from typing import Any

import msgspec

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATIONS = "_timeout", "_ceiling"
_FORMS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": 'a list, such as ["a", "b"]',
    "object": "a table, under a heading in [brackets]",
}


def converted(key: str, value: Any, kind: Any) -> Any:
    """Raises a ValueError that says what it must be."""
    try:
        meant = _as_meant(key, value, kind)
        return msgspec.convert(meant, kind, strict=not isinstance(meant, str))
    except msgspec.ValidationError as error:
        form = _FORMS.get(str(error).partition("`")[2].partition("`")[0].split(" ")[0])
        form = 'a duration, such as "30m"' if key.endswith(_DURATIONS) else form
        raise ValueError(f"{key} must be {form or str(error).lower()}.") from None


def text(value: object) -> str:
    if isinstance(value, bool | list):
        return msgspec.json.encode(value).decode()
    return str(value)


def _as_meant(key: str, value: Any, kind: Any) -> Any:
    if isinstance(value, list):
        value = [each.strip() if isinstance(each, str) else each for each in value]
        return " ".join(map(_quoted, map(str, value))) if key == "pip" else value
    if key == "env" and isinstance(value, dict):
        return {n.strip(): v if isinstance(v, dict | list) else text(v) for n, v in value.items()}
    if not isinstance(value, str):
        return value
    value = value.replace("\N{NO-BREAK SPACE}", " ").strip()  # as pasted from a web page
    if key.endswith(_DURATIONS) and (span := re.fullmatch(r"(\d+\.?\d*) ?([smhd])", value.lower())):
        return float(span[1]) * _SECONDS[span[2]]
    return [value] if kind == tuple[str, ...] else value


def _quoted(requirement: str) -> str:
    """An option and its value are two words, while `name @ url` is one."""
    return requirement if requirement.startswith("-") else shlex.quote(requirement)
