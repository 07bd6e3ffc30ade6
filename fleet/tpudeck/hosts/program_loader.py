"""Pack a program of `host/` with the modules that it imports, to be read from standard input."""

import functools
import importlib.resources
import importlib.util
import json
import re
import shlex
from pathlib import Path
from typing import Any

_LOADER = """\
import importlib, importlib.util, json, sys
sent = json.load(sys.stdin)
class Sent:
    def find_spec(self, name, *_):
        if name in sent["sources"]:
            package = any(other.startswith(name + ".") for other in sent["sources"])
            return importlib.util.spec_from_loader(name, self, is_package=package)
    def create_module(self, spec): pass
    def exec_module(self, module):
        exec(compile(sent["sources"][module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Sent())
from tpudeck_agent.environment.machine import Failed
try:
    importlib.import_module(sent["main"]).main(sent["wishes"])
except (Failed, OSError) as error:
    sys.exit(f"Error: {error}")
"""
# The host's own Python, even where the trainer's is first on the PATH: that one may be replaced.
COMMAND = f'PATH="${{PATH//"$HOME/.tpudeck/env/bin:"/}}" python3 -I -c {shlex.quote(_LOADER)}'
_IMPORTS = re.compile(r"^ *from ((?:tpudeck|\.)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def pack(module: str, wishes: dict[str, Any]) -> str:
    """One line of ASCII, for COMMAND. It calls the module's `main(wishes)`."""
    return json.dumps({"main": module, "sources": _with_imports(module), "wishes": wishes})


@functools.cache
def _with_imports(module: str) -> dict[str, str]:
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) in sources or (text := _source(name)) is None:
            continue
        sources[name] = text
        waiting += filter(None, [name.rpartition(".")[0]])
        for origin, names in _IMPORTS.findall(text):
            if origin.startswith("."):
                package = name.rpartition(".")[0] if _file(name, ".py") else name
                origin = importlib.util.resolve_name(origin, package)
            waiting += [origin, *(f"{origin}.{each}" for each in re.findall(r"\b[a-z_]+\b", names))]
    return sources


def _source(name: str) -> str | None:
    file = _file(name, ".py") or _file(name, "/__init__.py")
    return file.read_text(encoding="utf-8") if file else None


def _file(name: str, ending: str) -> Path | None:
    top = name.partition(".")[0]
    file = Path(
        f"{importlib.resources.files(top)}{name.removeprefix(top).replace('.', '/')}{ending}"
    )
    return file if file.is_file() else None
