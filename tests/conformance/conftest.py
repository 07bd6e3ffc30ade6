import json
import os
import shutil
import subprocess

import pytest


@pytest.fixture
def gcloud(request):
    """Google's own command, pointed at the lab. It returns its output; for compute, as JSON."""
    if not (program := shutil.which("gcloud")):
        pytest.skip("gcloud is not on PATH: install google-cloud-sdk from conda-forge")
    # The emulator's variables give it a private CLOUDSDK_CONFIG, and keep it offline. Its launcher
    # would start Python without `site`, and so without the tests' loopback guard.
    lab = request.getfixturevalue("lab")
    env = os.environ | lab.emulator.env | {"CLOUDSDK_PYTHON_SITEPACKAGES": "1"}

    def run(command, group="compute"):
        arguments = [program, group, *command.split(), "--quiet"]
        arguments += ["--format=json"] if group == "compute" else []
        done = subprocess.run(
            arguments, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"gcloud {group} {command} failed:\n{done.stderr}"
        assert "WARNING: Some requests" not in done.stderr, done.stderr
        return json.loads(done.stdout or "null") if group == "compute" else done.stdout

    return run
