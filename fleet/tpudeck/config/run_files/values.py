"""One field's value, from the forms that people write in a run file or pass in Python."""

import shlex
from contextlib import suppress
from typing import Any

import msgspec

from tpudeck.config.run_options import DURATION, OPTIONS
from tpudeck.config.units import parse_duration
from tpudeck.errors import InvalidInput

_DURATIONS = {field for field, option in OPTIONS.items() if option.form == DURATION}
_FORMS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": 'a list, such as ["a", "b"]',
    "object": "a table, under a heading in [brackets]",
}


def converted(key: str, value: Any, kind: Any) -> Any:
    """Convert a value to the field's type, or raise a ValueError that says what it must be."""
    try:
        meant = _as_meant(key, value, kind)
        return msgspec.convert(meant, kind, strict=not isinstance(meant, str))
    except msgspec.ValidationError as error:
        form = _FORMS.get(str(error).partition("`")[2].partition("`")[0].split(" ")[0])
        form = 'a duration, such as "30m"' if key in _DURATIONS else form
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
    if key in _DURATIONS:
        with suppress(InvalidInput):  # a bare number is in seconds
            return parse_duration(value)
    return [value] if kind == tuple[str, ...] else value


def _quoted(requirement: str) -> str:
    """Quote `name @ url` as one word, but leave an option and its value as two."""
    return requirement if requirement.startswith("-") else shlex.quote(requirement)
