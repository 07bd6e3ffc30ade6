"""Arguments of `TPU`'s methods, which come from notebooks that no type checker reads."""

import os
from collections.abc import Mapping, Set
from typing import Any

from msgspec.structs import fields, replace

from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model.runs import RunSpec
from tpudeck.runfiles.values import converted

_KINDS = {field.name: field.type for field in fields(RunSpec)}


def amended(spec: RunSpec, **given: Any) -> RunSpec:
    """Each is written as in a run file, or as a Path. None leaves a field as it is."""
    for key in given.keys() - _KINDS.keys():
        raise InvalidInput(f"A run has no option {key}.{did_you_mean(key, _KINDS)}")
    return replace(spec, **{key: _field(key, v) for key, v in given.items() if v is not None})


def _field(key: str, value: Any) -> Any:
    if key == "env":
        if not isinstance(value, Mapping):
            raise InvalidInput('env must be a dict, such as {"LR": 0.001}.')
        return {str(name): str(text) for name, text in value.items()}
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, list | tuple | Set):
        value = [str(each) for each in value]
    try:
        return converted(key, value, _KINDS[key])
    except ValueError as error:
        raise InvalidInput(str(error)) from None
