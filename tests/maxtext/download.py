"""Run the recipe's setup once, to fill the cache from which emulated hosts then install offline."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace
from uv import find_uv_bin

from tpudeck import RunSpec
from tpudeck.code import environment
from tpudeck.config import run_files
from tpudeck.hosts.bundle import bundle

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("MAXTEXT_CACHE") or HERE.parents[1] / ".venv/maxtext-cache")


def tiny_run() -> RunSpec:
    spec = run_files.load(HERE / "tiny.toml")
    python = os.environ.get("MAXTEXT_PYTHON") or _python(spec.python)
    return replace(spec, python=python, env=spec.env | {"UV_CACHE_DIR": str(CACHE)})


def _python(version: str) -> str:
    find = [find_uv_bin(), "python", "find", "--system", "--no-project", version]
    if not (found := subprocess.run(find, capture_output=True, text=True).stdout.strip()):
        sys.exit(f"MaxText needs Python {version}: make maxtext MAXTEXT_PYTHON=/path/to/python")
    return found


def main() -> None:
    spec = tiny_run()
    print(f"Downloading MaxText into {CACHE}: about 1.5 GB, once.", flush=True)
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([os.path.dirname(find_uv_bin()), os.environ["PATH"]])
        env = os.environ | spec.env | {"HOME": home, "PATH": path}
        unpack = ["bash", "-c", bundle().unpack_command()]
        subprocess.run(unpack, cwd=home, input=bundle().data, check=True)
        script = environment.setup_script(spec, environment.plan(spec))
        sys.exit(subprocess.run(["bash", "-c", script], cwd=home, env=env).returncode)


if __name__ == "__main__":
    main()
