"""Make a RunSpec of a run file and the `key=value` words that follow it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from tpudeck.config.run_files.reading import Table, read
from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model import credentials
from tpudeck.model.runs import RunSpec

_KEY = re.compile(r"[A-Za-z_][\w.-]*")
_VARIABLE = re.compile(r"\$(?:([A-Z_][A-Z0-9_]*)|\{([A-Z_][A-Z0-9_]*)\})")
_MERGED = "env", "arguments", "options"
_WITH_OPTIONS = "command", "setup", "pip"


def load(path_or_recipe: str | Path, overrides: Sequence[str] = ()) -> RunSpec:
    """Load a run file. An override sets one of its options, or else an argument of its command."""
    files, given = read(path_or_recipe), dict(map(_pair, overrides))
    run = _combined(files, given)
    options, arguments = run["options"], run["arguments"]
    for key, value in options.items():
        cases = {case for file in files for case in file.get("when", {}).get(key, ())}
        if cases and value.lower() not in cases:
            raise InvalidInput(
                f"{key} cannot be {value!r} in {path_or_recipe}. Use {' or '.join(sorted(cases))}."
            )
    for key in run.get("required", ()):
        if not (arguments | options).get(key):
            near = did_you_mean(key, given, 0.8).replace(
                "Did you mean", "Is that what you meant by"
            )
            raise InvalidInput(f"{path_or_recipe} needs {key}. Add {key}=VALUE after it.{near}")
    if not run.get("command"):
        raise InvalidInput(f'{path_or_recipe} has no command. Add: command = "python train.py"')
    for field in filter(run.get, _WITH_OPTIONS):
        for key, value in options.items():
            word = value if field == "pip" else _word(value)
            run[field] = word.join(re.split(rf"(?<!\$)\{{{re.escape(key)}\}}", run[field]))
    prefix = run.get("argument_prefix", "")
    words = (_word(f"{prefix}{key}={value}") for key, value in arguments.items())
    run["command"] = " ".join([run["command"].rstrip(), *words])
    spec = RunSpec(**{key: run[key] for key in RunSpec.__struct_fields__ if key in run})
    private = [file["path"] for file in files if _holds_a_credential(file)]
    spec = replace(spec, unsynced=tuple(private))
    try:
        spec.check()
    except InvalidInput as error:
        raise InvalidInput(f"In {path_or_recipe}: {error}") from None
    return spec


def _holds_a_credential(file: Table) -> bool:
    cases = (case for cases in file.get("when", {}).values() for case in cases.values())
    return any(credentials.among(layer.get("env", {})) for layer in (file, *cases))


def _combined(files: list[Table], given: dict[str, str]) -> Table:
    """Merge each file, then those of its cases that apply, then the command line."""
    plain = _merged(files)
    values = plain["arguments"] | plain["options"] | given
    layers = []
    for file in files:
        cases = file.get("when", {}).items()
        layers += [file, *(case.get(values.get(key, "").lower(), {}) for key, case in cases)]
    run = _merged(layers)
    for key, value in given.items():
        run["options" if key in run["options"] else "arguments"][key] = value
    return run


def _merged(layers: Iterable[Table]) -> Table:
    run: Table = {key: {} for key in _MERGED}
    for layer in layers:
        run |= {key: run[key] | v if key in _MERGED else v for key, v in layer.items()}
    return run


def _pair(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not _KEY.fullmatch(key := key.strip().removeprefix("--")):
        shown = credentials.redacted(override)
        raise InvalidInput(f"{shown!r} is not a setting. Write it as key=value, with no spaces.")
    return key, value


def _word(text: str) -> str:
    """Quote it for bash, so that only $NAME, in capitals, is expanded, and must be set."""
    word, at = "", 0
    for found in _VARIABLE.finditer(text):
        before, at = text[at : found.start()], found.end()
        word += (before and shlex.quote(before)) + f'"${{{found[1] or found[2]}?}}"'
    return word + (text[at:] and shlex.quote(text[at:]))
