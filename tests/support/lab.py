"""A user at a shell that has sourced the emulator's env."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from tests.support import commands
from tests.support.waiting import until
from tpudeck import Settings
from tpudeck.recovery.keeper_process import KeeperProcess

ZONE = "us-central2-b"
# Prints steps for ever: ten a second at first, and then fewer, since every line costs CPU to copy.
STEPPER = 'for ((i = 1; ; i++)); do echo "step $i | loss 2.5"; sleep 0.$((i < 20 ? 1 : 3)); done'


class Lab:
    def __init__(self, emulator):
        self.emulator, self.bucket = emulator, emulator.bucket

    def __call__(self, *arguments, expect=0, timeout=200):
        done = commands.tpudeck(*arguments, timeout=timeout)
        assert done.returncode == expect, f"{arguments} gave {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *arguments, expect=0):
        return json.loads(self(*arguments, "--json", expect=expect).stdout)

    def up(self, name="box", accelerator="v4-16", *flags):
        self("up", name, "-a", accelerator, "--zone", ZONE, *flags)

    def logs(self, name="box", *flags):
        printed = self("logs", name, "--all", "--no-follow", "--json", *flags).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def status_when(self, condition, what, name="box", timeout=90):
        """The status at a moment when its run meets the condition."""

        def met():
            status = self.json("status", name)
            return status["run"] and condition(status["run"]) and status

        return until(met, what, timeout, every=0.4)

    def requests(self, method, of="nodes"):
        """What has been sent to that collection of the API with this HTTP method."""
        sent = [call for call in self.emulator.traffic() if call["method"] == method]
        return [call for call in sent if f"/{of}" in call["path"] and ":" not in call["path"]]

    def stop_keeper(self):
        # In a thread of its own, since an async test's loop may still be set.
        keeper = KeeperProcess(Settings(self.emulator.directory / "home"))
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, keeper.stop()).result()
        assert not keeper.log_file.exists() or "Traceback" not in keeper.log_file.read_text()

    def agents_said(self):
        """The output of tpudeck's units and startup script on every host, deleted ones too."""
        said = {}
        # A host that is deleted meanwhile moves from the first place to the second.
        for place in ("hosts/*/var/log", "deleted-hosts/*"):
            for name in ("tpudeck-*.log", "startup-script.log"):
                for log in self.emulator.directory.glob(f"{place}/{name}"):
                    host = log.relative_to(self.emulator.directory).parts[1]
                    with contextlib.suppress(FileNotFoundError):
                        said[host, log.name] = log.read_text(errors="replace")
        return "".join(said.values())

    def check_for_tracebacks(self):
        said = self.agents_said()
        assert "Traceback" not in said, f"tpudeck raised on a host:\n{said}"
