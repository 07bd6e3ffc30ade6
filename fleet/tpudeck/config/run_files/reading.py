"""Find a run file, check it, and lay it over the one that it extends."""

import glob
import os
from pathlib import Path
from typing import Any

import msgspec

from tpudeck.config.run_files.values import converted, text
from tpudeck.config.toml_files import hint, read_toml
from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model.runs import RunSpec

FORMAT = 1
Table = dict[str, Any]

_RECIPES = Path(__file__).parent / "recipes"
_NOT_IN_FILES = "attach", "log_files", "debugging", "unsynced"
_FIELDS = {f.name: f.type for f in msgspec.structs.fields(RunSpec) if f.name not in _NOT_IN_FILES}
_LAYER = _FIELDS | {
    "arguments": dict,
    "options": dict,
    "required": tuple[str, ...],
    "argument_prefix": str,
}
_FILE = _LAYER | {"format": int, "description": str, "extends": str, "when": dict}
_LOCAL_FOLDERS = "sync", "collect_to"


class Recipe(msgspec.Struct, frozen=True):
    name: str
    description: str
    text: str


def recipes() -> list[Recipe]:
    return [
        Recipe(path.stem, read_toml(path, "", FORMAT)["description"], path.read_text("utf-8"))
        for path in sorted(_RECIPES.glob("*.toml"))
    ]


def recipe(name: str) -> Recipe:
    known = {each.name: each for each in recipes()}
    if (found := known.get(name.strip().lower())) is None:
        raise InvalidInput(f"There is no recipe {name}.{hint(name, known, 'recipes')}")
    return found


def read(name: str | Path, beside: Path = Path(), seen: tuple[Path, ...] = ()) -> list[Table]:
    """Return the file's content, after that of the files that it extends."""
    path = _find(str(name).strip(), beside)
    if path.resolve() in seen:
        raise InvalidInput(f"{path} extends itself. Remove an `extends`.")
    content = read_toml(path, 'command = "python train.py"', FORMAT)
    layer = _checked(content, _FILE, path)
    layer["path"] = str(path.resolve())
    for key, cases in layer.get("when", {}).items():
        if not isinstance(cases, dict) or not all(isinstance(c, dict) for c in cases.values()):
            raise InvalidInput(f"In {path}, write the heading of when.{key} as [when.KEY.VALUE].")
        layer["when"][key] = {v.lower(): _checked(c, _LAYER, path) for v, c in cases.items()}
    if "extends" not in layer:
        return [layer]
    return [*read(layer["extends"], path.parent, (*seen, path.resolve())), layer]


def _find(name: str, beside: Path) -> Path:
    names = [path.stem for path in sorted(_RECIPES.glob("*.toml"))]
    if os.path.isfile(path := beside / Path(os.path.expanduser(name))):
        return path
    if name.lower() in names:
        return _RECIPES / f"{name.lower()}.toml"
    nearby = [str(path.parent / each) for each in glob.glob("*.toml", root_dir=path.parent)]
    advice = did_you_mean(name, names + nearby, 0.7) or f" The recipes are {', '.join(names)}."
    raise InvalidInput(f"{path} is neither a file nor a recipe.{advice}")


def _checked(content: Table, types: dict[str, Any], path: Path) -> Table:
    layer: Table = {}
    for written, value in content.items():
        if (key := written.strip().lower().replace("-", "_")) not in types:
            raise InvalidInput(f"{path} has an unknown key, {written}.{hint(key, types)}")
        if key in layer:
            raise InvalidInput(f"{path} gives {key} twice. Remove one.")
        try:
            layer[key] = converted(key, value, types[key])
        except ValueError as error:
            raise InvalidInput(f"In {path}, {error}") from None
    for key in _LOCAL_FOLDERS:
        if layer.get(key) and path.parent != _RECIPES:  # a recipe means the current folder
            layer[key] = str(path.parent / Path(os.path.expanduser(layer[key])))
    for key in ("arguments", "options"):
        layer[key] = _flat(layer.get(key, {}))
    return layer


def _flat(table: Table, prefix: str = "") -> dict[str, str]:
    """Put back the dots of `training.steps = 10`, which TOML reads as a table."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + key.strip()
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {name: text(value)}
    return flat
