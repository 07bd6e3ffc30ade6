"""`verify` on one worker: first what it has, and then, with all the others, what JAX sees."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tpudeck_agent.environment import packages
from tpudeck_agent.environment.machine import Failed, hardware
from tpudeck_agent.environment.venvs import Venv
from tpudeck_agent.system import chips

_DESCRIBE = "import json, sys; print(json.dumps([sys.version.split()[0], sys.path]))"
_COUNT = """
import json, sys
import jax
if (options := json.loads(sys.argv[1])) is not None:
    jax.distributed.initialize(**options)
first = jax.local_devices()[0]
seen = dict(devices=jax.local_device_count(), total=jax.device_count(), platform=first.platform)
print("COUNTED", json.dumps(dict(seen, kind=first.device_kind)), flush=True)
"""


def main(wishes: dict[str, Any]) -> None:
    venv = Venv()
    python = str(venv.python) if venv.exists else sys.executable
    print(json.dumps(_count(python, wishes) if "coordinator" in wishes else _look(python)))


def _look(python: str) -> dict[str, Any]:
    version, path = json.loads(subprocess.check_output([python, "-c", _DESCRIBE]))
    found = packages.installed(map(Path, filter(None, path)))
    holders = chips.holders()
    return {
        "hardware": hardware(),
        "device_files": len(chips.devices()),
        "holder": str(holders[0]) if holders else chips.holder(),
        "versions": {"python": version}
        | {name: pin.removeprefix(f"{name}==") for name, pin in found.items()},
    }


def _count(python: str, wishes: dict[str, Any]) -> object:
    options: dict[str, Any] = {"initialization_timeout": wishes["seconds"]}
    if hardware() != "tpu":  # a TPU's hosts find each other through the metadata server
        options |= {
            "coordinator_address": wishes["coordinator"],
            "coordinator_bind_address": wishes["coordinator"],
            "num_processes": wishes["workers"],
            "process_id": wishes["worker"],
            "cluster_detection_method": "deactivate",
        }
    command = [python, "-c", _COUNT, json.dumps(options if wishes["workers"] > 1 else None)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=wishes["seconds"] + 30)
    except subprocess.TimeoutExpired:
        raise Failed(f"JAX had not started after {wishes['seconds']} seconds.") from None
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith("COUNTED "):
            return json.loads(line.removeprefix("COUNTED "))
    said = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit {done.returncode}"]
    last = next((line for line in reversed(said) if "Error" in line), said[-1])
    raise Failed(f"JAX did not start: {last[:400]}")
