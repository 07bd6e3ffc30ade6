"""The `filter` of a list: comparisons joined by AND and OR, or else regular expressions."""

import fnmatch
import json
import operator
import re
from collections.abc import Callable
from typing import Any

from tpudeck_emulator.cloud.compute.errors import invalid_field
from tpudeck_emulator.cloud.status import Json

Test = Callable[[Json], bool]

_TOKEN = re.compile(
    r"""\s*(?:(?P<mark>[()]|(?:AND|OR|NOT)\b)
    |(?P<field>[A-Za-z][\w.-]*)(?:\s+(?P<word>eq|ne)\s+|\s*(?P<sign>!=|<=|>=|[=<>:])\s*)
    (?P<value>"(?:[^"\\]|\\.)*"|'[^']*'|[^\s()"']+))""",
    re.VERBOSE,
)
_ORDER = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_REPEATED = re.compile(
    r"(accelerators|disks|guestAccelerators|networkInterfaces|serviceAccounts|(metadata|tags)\.items)\b"
)


def parse(text: str) -> Test:
    try:
        tokens = _tokens(text.strip())
        test = _all(tokens)
        if tokens:
            raise ValueError
    except (ValueError, IndexError, RecursionError, re.error):
        raise invalid_field("filter", text, "Invalid list filter expression.") from None
    return test


def _tokens(text: str) -> list[str | Test]:
    matches: list[re.Match[str]] = []
    while (at := matches[-1].end() if matches else 0) < len(text):
        if not (match := _TOKEN.match(text, at)):
            raise ValueError
        matches.append(match)
    # Regular expressions mix with nothing else.
    if any(each["word"] for each in matches) and any(
        each["sign"] or each["mark"] in ("OR", "NOT") for each in matches
    ):
        raise ValueError
    return [each["mark"] or _comparison(each) for each in matches]


def _all(tokens: list[str | Test]) -> Test:
    """OR binds more tightly than AND, which may be left out."""
    clauses: list[list[Test]] = []
    while tokens and tokens[0] != ")":
        joint = tokens.pop(0) if clauses and tokens[0] in ("AND", "OR") else "AND"
        if joint == "AND":
            clauses.append([])
        clauses[-1].append(_one(tokens))
    return lambda item: all(any(test(item) for test in clause) for clause in clauses)


def _one(tokens: list[str | Test]) -> Test:
    if callable(token := tokens.pop(0)):
        return token
    if token == "NOT":
        negated = _one(tokens)
        return lambda item: not negated(item)
    if token != "(":
        raise ValueError
    test = _all(tokens)
    tokens.pop(0)
    return test


def _comparison(match: re.Match[str]) -> Test:
    field, how, wanted = match["field"], match["word"] or match["sign"], match["value"]
    if _REPEATED.match(field):
        raise ValueError
    wanted = wanted[1:-1] if wanted[0] in "\"'" else wanted
    if how in _ORDER:
        return lambda item: _is_in_order(_value(item, field), how, wanted)
    glob = f"*{wanted}*" if how == ":" else wanted
    pattern = re.compile(wanted if match["word"] else fnmatch.translate(glob))

    def test(item: Json) -> bool:
        value = _value(item, field)
        text = value if isinstance(value, str) else json.dumps(value)
        return (value is not None and bool(pattern.fullmatch(text))) != (how in ("!=", "ne"))

    return test


def _is_in_order(value: Any, how: str, wanted: str) -> bool:
    if isinstance(value, int) and wanted.isdecimal():
        return bool(_ORDER[how](value, int(wanted)))
    return isinstance(value, str) and bool(_ORDER[how](value, wanted))


def _value(item: Any, field: str) -> Any:
    for step in field.split("."):
        item = item.get(step) if isinstance(item, dict) else None
    return item
