"""spend.toml, which a person writes."""

import re
import tomllib
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

from tpudeck.config.toml_files import parse_toml, read_toml
from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model import accelerators
from tpudeck.model.gpus import MACHINES
from tpudeck.model.slices import Pricing
from tpudeck.spend.terms import Clause, Terms
from tpudeck.store.files import write_private
from tpudeck_agent.environment.text_files import open_text

NAME = "spend.toml"
FORMAT = 1
_NEEDS = {"rate": ("types", "usd_per_chip_hour"), "grant": ("types", "zones"), "reservation": ()}
_GENERATIONS = {name: g.name for g in accelerators.GENERATIONS for name in (g.name, g.prefix)}
_PLACE = re.compile(r"[a-z]+-[a-z]+\d+(-[a-z0-9]+)?")


def read(path: Path) -> Terms:
    content = read_toml(path, "daily_budget = 500", FORMAT)
    try:
        top = _fields(content, _TOP)
        rates, grants, reservations = (
            tuple(_clause(sort, n, table) for n, table in enumerate(top.get(sort, ()), 1))
            for sort in _NEEDS
        )
    except InvalidInput as error:
        raise InvalidInput(f"In {path}, {error}") from None
    return Terms(rates, grants, reservations, top.get("daily_budget"), top.get("time_zone"))


def typed_grant(table: Mapping[str, str]) -> Clause:
    return _clause("grant", None, {key: value for key, value in table.items() if value.strip()})


def add_grant(path: Path, table: Mapping[str, str]) -> None:
    """Append to the file, so that whatever its owner wrote there stays as it is."""
    grant = typed_grant(table)
    read(path)
    lines = ["", "[[grant]]"]
    for key in ("types", "zones", "pricing", "projects"):
        if words := getattr(grant, key):
            lines.append(f"{key} = {list(words)}".replace("'", '"'))
    lines += [f"{key} = {day}" for key in ("starts", "ends") if (day := getattr(grant, key))]
    text = f"format = {FORMAT}\n"
    if path.exists():
        with open_text(path, newline="") as file:
            text = file.read()
    ending = "\r\n" if "\r\n" in text else "\n"
    text = ending.join([text.rstrip("\r\n"), *lines, ""])
    try:
        parse_toml(text)
    except tomllib.TOMLDecodeError:
        raise InvalidInput(
            f"In {path}, write each grant under [[grant]]. Then try again."
        ) from None
    write_private(path.resolve(), text.encode())


def _clause(sort: str, number: int | None, table: Mapping[str, Any]) -> Clause:
    """Read a section of the file, or with no number one that was typed into a form."""
    try:
        made = Clause(**_fields(table, _GRANT if sort == "grant" else _CLAUSE))
        for key in (needs := _NEEDS[sort]):
            if getattr(made, key) in (None, ()):
                raise InvalidInput(f"{key} is missing. A {sort} needs {' and '.join(needs)}.")
        if made.starts and made.ends and made.ends < made.starts:
            raise InvalidInput("ends is before starts. Correct one of them.")
    except InvalidInput as error:
        where = f"{sort} {number}:" if number else f"In the {sort},"
        raise InvalidInput(f"{where} {error}") from None
    return made


def _fields(
    table: Mapping[str, Any], readers: Mapping[str, Callable[[Any], Any]]
) -> dict[str, Any]:
    fields = {}
    for key, value in table.items():
        if key not in readers:
            hint = did_you_mean(key, readers) or f" The keys are {', '.join(readers)}."
            if key in _TOP:
                hint = " Move it above the first [[section]]."
            raise InvalidInput(f"there is an unknown key, {key}.{hint}")
        try:
            fields[key] = readers[key](value)
        except ValueError as error:
            raise InvalidInput(f"{key} must be {error}.") from None
        except InvalidInput as error:
            raise InvalidInput(f"{key}: {error}") from None
    return fields


def _usd(value: object) -> Decimal:
    text = format(Decimal(repr(value)), "f") if type(value) is float else str(value)
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text := text.strip().removeprefix("$")):
        raise ValueError(f"an amount of dollars such as 12.50, not {value!r}")
    return Decimal(text)


def _day(value: object) -> date:
    try:
        return datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise ValueError(f"a date such as 2027-03-31, not {value!r}") from None


def _words(each: Callable[[str], str]) -> Callable[[object], tuple[str, ...]]:
    def read_all(value: object) -> tuple[str, ...]:
        values: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(one, str) for one in values):
            raise ValueError("a list of texts in quotes")
        return tuple(map(each, " ".join(values).lower().replace(",", " ").split()))

    return read_all


def _type(word: str) -> str:
    return word if word in MACHINES else _GENERATIONS.get(word) or accelerators.parse(word).name


def _place(word: str) -> str:
    if not _PLACE.fullmatch(word):
        raise ValueError(f"zones or regions such as us-central2-b, not {word!r}")
    return word


def _pricing(word: str) -> str:
    if (word := "spot" if word == "preemptible" else word) not in get_args(Pricing):
        raise ValueError(f"among {', '.join(get_args(Pricing))}, not {word!r}")
    return word


def _time_zone(value: object) -> str:
    try:
        return ZoneInfo(str(value).strip()).key
    except (KeyError, ValueError, OSError, RecursionError):
        raise ValueError(f'a name such as "America/Los_Angeles", not {value!r}') from None


def _format(value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"the number {FORMAT}")
    return value


def _tables(value: object) -> list[Any]:
    tables = value if isinstance(value, list) else [value]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise ValueError("a section whose name is in double brackets")
    return tables


_GRANT = {
    "types": _words(_type),
    "zones": _words(_place),
    "pricing": _words(_pricing),
    "projects": _words(str),
    "starts": _day,
    "ends": _day,
}
_CLAUSE = {**_GRANT, "usd_per_chip_hour": _usd}
_TOP = {
    "format": _format,
    "daily_budget": _usd,
    "time_zone": _time_zone,
    **dict.fromkeys(_NEEDS, _tables),
}
