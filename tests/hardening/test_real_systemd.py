"""The agent under systemd itself, as PID 1 of namespaces of its own.

It runs as root there, with stand-ins for sudo and loginctl, since there is no D-Bus to ask.
"""

import io
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import psutil
import pytest

from tests.hardening import agents
from tests.support.waiting import until
from tpudeck.hosts.bundle import bundle
from tpudeck_agent.protocol import journal, wire
from tpudeck_agent.system.units import AGENT, RUNNER

BOX = Path(__file__).with_name("systemd_box.sh")
# One child leaves the process group, so that only systemd can find it.
TRAINER = """
setsid bash -c 'trap "touch /home/stray-got-sigterm" TERM; while :; do sleep 0.1; done' stray &
trap 'echo saving; test -e /home/stubborn || exit 0' TERM
for ((i = 1; ; i++)); do echo "step $i | loss 2.5"; sleep 0.1; done
"""


@pytest.fixture
def cgroup():
    tools = "/usr/lib/systemd/systemd", "/usr/bin/python3", "unshare", "nsenter", "setpriv", "ip"
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"real systemd needs {', '.join(missing)}")
    if subprocess.run(["unshare", "-mpnCf", "true"], capture_output=True).returncode:
        pytest.skip("real systemd needs root, with the right to make namespaces")
    mounts = [part.mountpoint for part in psutil.disk_partitions(True) if part.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    try:
        (group := Path(mounts[0], own, f"tpudeck-test-{os.urandom(4).hex()}")).mkdir()
    except (IndexError, OSError) as error:
        pytest.skip(f"real systemd needs a cgroup of its own: {error}")
    yield group
    (group / "cgroup.kill").write_text("1")
    until(lambda: "populated 0" in (group / "cgroup.events").read_text(), "the box to empty")
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


class Box:
    def __init__(self, scratch, cgroup):
        self.home, self.root = scratch / "home", scratch / "home" / ".tpudeck"
        (scratch / "root").mkdir()
        self.root.mkdir(parents=True)
        self.outer = psutil.Popen(["bash", BOX, scratch, cgroup], stdin=subprocess.DEVNULL)
        self.init = until(self._systemd, "systemd to start")
        until(lambda: self.show("multi-user.target", "ActiveState") == "active", "it to boot")

    def _systemd(self):
        assert self.outer.poll() is None, "the box could not be made"
        return next((child for child in self.outer.children() if child.name() == "systemd"), None)

    def run(self, *command, check=True):
        entering = ["nsenter", "-t", str(self.init.pid), "-m", "-p", "-n", "-C", "-u", "-i"]
        plain = ["/usr/bin/env", "-i", "PATH=/shims:/usr/bin", "HOME=/home"]
        done = subprocess.run([*entering, *plain, *command], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def show(self, unit, what):
        return self.run("systemctl", "show", "--value", "-p", what, unit, check=False)

    def install(self):
        with tarfile.open(fileobj=io.BytesIO(bundle().data)) as tar:
            tar.extractall(self.root / "bundles" / "one", filter="data")
        archive = "/home/.tpudeck/bundles/one/agent.pyz"
        self.run("python3", "-I", "-S", archive, "install", "/home/.tpudeck")
        until(lambda: agents.status(self.root), "the agent")

    def stepping(self, attempt):
        def status():
            now = agents.status(self.root)
            progress = now and now.pid and now.report.progress
            return progress and progress.attempt == attempt and progress.step and now

        return until(status, f"a step of attempt {attempt}")

    def texts(self):
        return [record[4] for record in journal.Reader(str(self.root / "journals/run")).read()]


def test_what_only_systemd_itself_can_show(tmp_path, cgroup):
    box = Box(tmp_path, cgroup)
    box.install()
    assert box.show(AGENT, "UnitFileState") == "enabled"
    run = wire.Assignment("run", "box", "one", 0, ("127.0.0.1",), "key", TRAINER, retries=5)
    agents.ask(box.root, "assign", run=run)
    trainer, runner = box.stepping(1).pid, box.show(RUNNER, "MainPID")
    wanted = {"KillMode": "mixed", "TimeoutStopUSec": "25s", "OOMPolicy": "continue"}
    assert {name: box.show(RUNNER, name) for name in wanted} == wanted

    # The trainer outlives an agent that is installed again, and one that is killed.
    box.install()
    box.run("systemctl", "kill", "--signal=SIGKILL", AGENT)
    until(lambda: box.show(AGENT, "NRestarts") == "1", "systemd to start the agent again")
    assert (box.stepping(1).pid, box.show(RUNNER, "MainPID")) == (trainer, runner)

    # A killed runner takes everything along, even what left its process group.
    family = {*box.run("cat", f"/sys/fs/cgroup/system.slice/{RUNNER}/cgroup.procs").split()}
    assert len(family) >= 3
    box.run("bash", "-c", f"kill -{signal.SIGKILL:d} {runner}")
    box.stepping(2)
    assert not family & {*box.run("ls", "/proc").split()}

    # A stop sends SIGTERM to the runner alone, which passes it on; the timeout ends the rest.
    (box.home / "stubborn").touch()
    shorter = "printf '[Service]\\nTimeoutStopSec=3\\n' >"
    folder = f"/etc/systemd/system/{RUNNER}.d"
    box.run("bash", "-c", f"mkdir {folder}; {shorter} {folder}/short.conf; systemctl daemon-reload")
    box.run("systemctl", "stop", RUNNER)
    assert box.show(RUNNER, "Result") == "timeout", box.texts()[-12:]
    assert box.show(RUNNER, "ControlGroup") == ""
    assert {"sending SIGTERM: this host is shutting down", "saving"} <= {*box.texts()}
    assert not (box.home / "stray-got-sigterm").exists()
    assert "Traceback" not in (box.home / "units.log").read_text()
