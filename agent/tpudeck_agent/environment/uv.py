"""uv, which fetches Pythons and installs packages, pointed wherever the host's pip points."""

import configparser
import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tpudeck_agent.environment.machine import ROOT, apt_install, succeeds
from tpudeck_agent.environment.programs import Failed, say

_REQUIREMENT = "uv>=0.8,<1"
WAY_OUT = "A host without an external address needs Cloud NAT, or a package mirror in pip.conf."


@functools.cache
def program() -> str:
    tools = ROOT / "tools"
    folders = [str(tools / "bin"), str(Path.home() / ".local/bin"), *os.get_exec_path()]
    _follow_pip()
    if found := shutil.which(os.environ.get("UV", "uv"), path=os.pathsep.join(folders)):
        return found
    pip = [sys.executable, "-m", "pip"]
    if not importlib.util.find_spec("pip") and not succeeds(*pip, "--version", quietly=True):
        apt_install("python3-pip")
    say("installing uv")
    if not succeeds(*pip, "install", "--quiet", "--upgrade", "--target", tools, _REQUIREMENT):
        raise Failed(f"pip could not install uv. {WAY_OUT}")
    return str(tools / "bin/uv")


def install(
    python: str | Path, *arguments: str, lines: Sequence[str] = (), quietly: bool = False
) -> str | None:
    """Run `uv pip install`, and return what it said if it failed.

    `lines` are read like a requirements.txt in this folder, with its variables and relative paths.
    """
    command, said = [program(), "pip", "install", "--python", str(python), *arguments], ""
    offline = _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
    if offline and "--no-index" not in arguments:
        command.append("--no-index")
    with contextlib.ExitStack() as cleanup:
        if lines:
            (file := Path(".tpudeck-requirements.txt")).write_text("\n".join(lines))
            cleanup.callback(file.unlink)
            command += ["-r", file.name]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace"
        ) as process:
            for line in process.stderr or ():
                said += line
                if not quietly:
                    print(line, end="", file=sys.stderr, flush=True)
    return said if process.returncode else None


def _follow_pip() -> None:
    """Give uv pip's settings where it has none, in variables since a URL may hold a password."""
    pip = _pip_settings()
    translated = {
        "UV_INDEX_URL": pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(pip.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(pip.get("find-links", "").split()),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's way, which requirements files assume
        "UV_HTTP_TIMEOUT": "300",  # a whole slice downloads the same large wheels at once
        "UV_NO_PROGRESS": "1",
    }
    for name, value in translated.items():
        if value:
            os.environ.setdefault(name, value)


def _pip_settings() -> dict[str, str]:
    home, parser = Path.home(), configparser.RawConfigParser()
    files = ["/etc/pip.conf", f"{home}/.pip/pip.conf", f"{home}/.config/pip/pip.conf"]
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    found: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        found.update(parser[section])
    found.update((name[4:], value) for name, value in os.environ.items() if name[:4] == "PIP_")
    return {name.lower().replace("_", "-"): value for name, value in found.items()}
