"""Install the trainers into an environment of their own, for the emulated hosts to run."""

import os
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).parent
ENVIRONMENT = Path(os.environ.get("TRAINERS_ENV") or HERE.parents[1] / ".venv/trainers")
PYTHON = ENVIRONMENT / "bin/python"


def main():
    print(f"Installing the trainers into {ENVIRONMENT}: several GB, once.", flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "-r", HERE / "requirements.txt"]
    subprocess.run(install, check=True)


if __name__ == "__main__":
    main()
