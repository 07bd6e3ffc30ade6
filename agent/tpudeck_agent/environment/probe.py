"""`verify` on one worker: first what it has, and then, with all the others, what JAX sees."""

import json
import subprocess
from typing import Any

from tpudeck_agent.environment import packages
from tpudeck_agent.environment.machine import hardware
from tpudeck_agent.environment.programs import Failed
from tpudeck_agent.environment.venvs import Venv
from tpudeck_agent.system import chips

_JOIN_SECONDS = 180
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


def describe() -> dict[str, Any]:
    version, path = json.loads(subprocess.check_output([Venv().python_to_run, "-c", _DESCRIBE]))
    found = packages.installed(path)
    holders = chips.holders()
    return {
        "hardware": hardware(),
        "device_files": len(chips.devices()),
        "holder": str(holders[0]) if holders else chips.holder(),
        "versions": {"python": version}
        | {name: pin.removeprefix(f"{name}==") for name, pin in found.items()},
    }


def count_devices(coordinator: str, workers: int, worker: int) -> object:
    options: dict[str, Any] = {"initialization_timeout": _JOIN_SECONDS}
    if hardware() != "tpu":  # a TPU's hosts find each other through the metadata server
        options |= {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator,
            "num_processes": workers,
            "process_id": worker,
            "cluster_detection_method": "deactivate",
        }
    command = [Venv().python_to_run, "-c", _COUNT, json.dumps(options if workers > 1 else None)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_JOIN_SECONDS + 30)
    except subprocess.TimeoutExpired:
        raise Failed(f"JAX had not started after {_JOIN_SECONDS} seconds.") from None
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith("COUNTED "):
            return json.loads(line.removeprefix("COUNTED "))
    said = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit {done.returncode}"]
    last = next((line for line in reversed(said) if "Error" in line), said[-1])
    raise Failed(f"JAX did not start: {last[:400]}")
