import shutil
import subprocess
import sys

import pytest

from tpudeck_agent.system import units


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_systemd_finds_nothing_wrong_with_the_units(tmp_path):
    root = '/home/ada/100% "odd" $HOME'
    for name, text in units.render("ada", sys.executable, f"{root}/agent.pyz", root).items():
        (tmp_path / name).write_text(text)
    command = ["systemd-analyze", "verify", "--man=no", *sorted(tmp_path.iterdir())]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "tpudeck" not in done.stderr
