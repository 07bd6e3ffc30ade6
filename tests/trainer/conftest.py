import os
import re
import subprocess
import sys

import pytest

from tests.support.waiting import until

SMALL = ("base_num_decoder_layers=1", "max_target_length=16")


class Trainer:
    """One trainer process, with its output in files."""

    def __init__(self, folder, label, settings, environment):
        self.checkpoints = folder / "out" / "run" / "checkpoints"
        self._stdout, self._stderr = folder / f"{label}.out", folder / f"{label}.err"
        command = [sys.executable, "-m", "tpudeck_trainer", "base_output_directory=out"]
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, "run_name=run", *SMALL, *settings],
                cwd=folder,
                env=os.environ | environment,
                stdout=stdout,
                stderr=stderr,
            )

    @property
    def log(self):
        return self._stdout.read_text()

    @property
    def errors(self):
        return self._stderr.read_text()

    @property
    def losses(self):
        lines = re.findall(r"^step (\d+) \| loss (\d+\.\d{4}) \| dt \d+\.\d{3}s$", self.log, re.M)
        return {int(step): float(loss) for step, loss in lines}

    def says(self, text):
        until(lambda: text in self.log or self.process.poll() is not None, repr(text), timeout=600)
        assert text in self.log, self.errors

    def exits(self, status):
        assert self.process.wait(timeout=600) == status, self.errors


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(*settings, **environment):
        started.append(Trainer(tmp_path, len(started), settings, environment))
        return started[-1]

    yield start
    for trainer in started:
        trainer.process.kill()
        trainer.process.wait()
