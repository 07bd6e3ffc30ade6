"""Run a web server on this host's loopback that outlives the connection that started it."""

import contextlib
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tpudeck_agent.environment.machine import ROOT
from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.environment.venvs import Venv

_MARK = "TPUDECK_SERVER"
_START_SECONDS, _STOP_SECONDS = 180, 20


class Server:
    def __init__(self, name: str) -> None:
        self.name, self.venv = name, Venv(name)
        self._record, self._log = ROOT / f"{name}.json", ROOT / f"{name}.log"

    def python(self, *packages: str) -> str:
        """Find or make a Python, apart from the trainer's, with the server and these packages."""
        if all(importlib.util.find_spec(each.partition("<")[0]) for each in (self.name, *packages)):
            return sys.executable
        self.venv.ensure(sys.executable)
        if not self.venv.notes.get("installed"):
            say(f"installing {self.name}")
            self.venv.install(self.name, *packages)
            self.venv.note(installed=True)
        return str(self.venv.python)

    def running(self) -> dict[str, Any] | None:
        """Return its `pid`, `port` and `variables`. The mark tells it from a pid's later owner."""
        try:
            record = json.loads(self._record.read_text())
            environ = os.fsdecode(Path(f"/proc/{record['pid']}/environ").read_bytes())
        except (OSError, ValueError):
            return None
        variables = dict(pair.partition("=")[::2] for pair in environ.split("\0"))
        ours = variables.get(_MARK) == str(self._record)
        return {**record, "variables": variables} if ours else None

    def start(self, command: list[str], address: str, variables: dict[str, str]) -> int:
        """Run the command with a free `--port`, and return that port once it listens."""
        with socket.socket() as probe:
            probe.bind((address, 0))
            port: int = probe.getsockname()[1]
        say(f"starting {self.name}")
        with open(self._log, "wb") as log:
            process = subprocess.Popen(
                [*command, f"--port={port}"],
                env={**os.environ, **variables, _MARK: str(self._record)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._record.write_text(json.dumps({"pid": process.pid, "port": port}))
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((address, port), 1):
                return port
            time.sleep(0.1)
        process.kill()
        said = "\n".join(self._log.read_text(errors="replace").splitlines()[-10:])
        raise Failed(f"{self.name} did not start. Its log, {self._log}, ends:\n{said}")

    def stop(self) -> bool:
        """Stop it, and return whether it was running."""
        if not (server := self.running()):
            return False
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(ProcessLookupError):
            os.kill(server["pid"], signal.SIGTERM)
            while self.running():
                if time.monotonic() > deadline:
                    os.killpg(server["pid"], signal.SIGKILL)
                time.sleep(0.1)
        return True


def stop(name: str) -> dict[str, bool]:
    with (server := Server(name)).venv.locked():
        return {"stopped": server.stop()}
