"""A pytest plugin, for python310.sh: the tests may import packages, and the agent may not."""

import builtins
import importlib
import pkgutil
import runpy
import sys
from pathlib import Path

_ALLOWED = {*sys.stdlib_module_names, "tpudeck_agent"}
_import = builtins.__import__


def _as_on_a_host(name, globals=None, locals=None, fromlist=(), level=0):
    by_the_agent = (globals or {}).get("__name__", "").startswith("tpudeck_agent")
    if by_the_agent and not level and name.partition(".")[0] not in _ALLOWED:
        raise ModuleNotFoundError(f"a host has no {name}")
    return _import(name, globals, locals, fromlist, level)


def pytest_configure():
    assert sys.version_info[:2] == (3, 10), f"this is Python {sys.version}"
    runpy.run_path(str(Path(__file__).parents[1] / "support" / "guard" / "sitecustomize.py"))
    builtins.__import__ = _as_on_a_host
    agent = importlib.import_module("tpudeck_agent")
    for module in pkgutil.walk_packages(agent.__path__, "tpudeck_agent."):
        importlib.import_module(module.name)
