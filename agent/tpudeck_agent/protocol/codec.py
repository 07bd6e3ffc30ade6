"""Turn the wire's frozen dataclasses into JSON, and parsed JSON back into them."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
import typing
from typing import Any, Literal, TypeVar

T = TypeVar("T")


def encode(content: Any) -> bytes:
    return json.dumps(content, default=vars, separators=(",", ":")).encode()


def decode(kind: type[T], data: Any) -> T:
    """Build a wire type from parsed JSON. Raises ValueError, and nothing else, if it is unfit."""
    try:
        return typing.cast(T, _convert(kind, data))
    except (TypeError, OverflowError) as error:
        raise ValueError(f"not a valid {kind.__name__}: {error}") from None


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _convert(kind: Any, data: Any) -> Any:
    if type(data) is kind:
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if data is None else _convert(arguments[0], data)
    if isinstance(data, dict) and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        known = _fields(kind)
        return kind(**{k: _convert(known[k], v) for k, v in data.items() if k in known})
    if origin is tuple and isinstance(data, list):
        if arguments[-1] is ...:
            return tuple(_convert(arguments[0], item) for item in data)
        if len(arguments) == len(data):
            return tuple(map(_convert, arguments, data))
    if origin is dict and isinstance(data, dict):
        return {name: _convert(arguments[1], item) for name, item in data.items()}
    if kind is float and type(data) is int:
        return float(data)
    if origin is Literal and data in arguments:
        return data
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, not {type(data).__name__}")
