"""The CPU time that reading a line of a log takes, beside the reader of the last release.

    python benchmarks/steps.py [REVISION]

The other reader comes from git's history. Both read the same lines in turn, in this one process.
"""

import importlib
import random
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from io import BytesIO
from pathlib import Path

from harness import print_conditions, print_header, print_row

from tpudeck_agent.steps import StepReader, layouts

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from tests.steps.logs import LOGS, absl, bar, clu, keras, trainer_log  # noqa: E402

RELEASE = "edc6a19"
TRIALS = 9
STEPS = 1000
_random = random.Random(0)


def old_reader(revision):
    command = ["git", "-C", ROOT, "archive", f"{revision}:agent/tpudeck_agent/steps"]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(Path(folder, "old_steps"), filter="data")
        for path in Path(folder, "old_steps").glob("*.py"):
            path.write_text(path.read_text().replace("tpudeck_agent.steps", "old_steps"))
        sys.path.insert(0, folder)
        return importlib.import_module("old_steps").StepReader


def value():
    return f"{_random.uniform(0.1, 9):.4f}"


def word():
    return "".join(_random.choices("abcdefghijklmnopqrstuvwxyz", k=7))


def settings():
    ends = ["steps", "size", "dim", "type", "path", "rate", "axis", "mode", "layers", "loss_weight"]
    return [absl(f"Config param {word()}_{end}: {at}") for at in range(60) for end in ends]


def chatter():
    return [
        absl(f"[process=0][thread={word()}] Opened gs://bucket/{word()}/part-{n} in {value()} s")
        for n in range(STEPS)
    ]


def maxtext():
    lines = settings()
    for step in range(STEPS):
        figures = f"TFLOP/s/device: {value()}, Tokens/s/device: {value()}, total_weights: 4096"
        lines.append(
            absl(f"completed step: {step}, seconds: {value()}, {figures}, loss: {value()}")
        )
        if step % 100 == 0:
            saving = f"[process=0][thread=save][step={step}] CheckpointManager is syncing"
            lines += [
                *[absl(saving)] * 10,
                *chatter()[:20],
                absl(f"Saved a checkpoint at step {step}"),
            ]
    return lines


def trainer():
    lines = []
    for step in range(1, STEPS):
        lines += [bar(step, STEPS)]
        lines += [trainer_log(value(), step / STEPS), bar(step, STEPS)] if step % 10 == 0 else []
    return lines


def mixes():
    steps = range(1, STEPS)
    return {
        "MaxText, with its settings and saves": maxtext(),
        "Hugging Face's Trainer": trainer(),
        "CLU": [clu(n, f"train_accuracy={value()}, train_loss={value()}") for n in steps],
        "tqdm with a postfix": [bar(n, STEPS, "train", f"loss={value()}") for n in steps],
        "Keras": [keras(n, STEPS, f"accuracy: {value()} - loss: {value()}") for n in steps],
        "JSON lines": [f'{{"step": {n}, "loss": {value()}, "lr": {value()}}}' for n in steps],
        "`step 1, loss 2`": [f"step {n} | loss {value()} | dt {value()}s" for n in steps],
        "Lines that hold no step": chatter(),
    }


def microseconds(make_reader, logs):
    layouts.layout_of.cache_clear()
    began = time.process_time()
    for lines in logs:
        feed = make_reader().feed
        for line in lines:
            feed(line)
    return (time.process_time() - began) / sum(map(len, logs)) * 1e6


def main():
    revision = sys.argv[1] if len(sys.argv) > 1 else RELEASE
    readers = old_reader(revision), StepReader, lambda: StepReader(on_values=[].append)
    rows = {name: [lines] for name, lines in mixes().items()}
    rows["All of the above"] = [lines for (lines,) in rows.values()]
    rows["The first line of each new shape"] = [log.lines for log in LOGS.values()]
    print_conditions(TRIALS)
    print_header("Log", revision, "On a worker", "With `values`, for `metrics`")
    for name, logs in rows.items():
        trials = [[microseconds(reader, logs) for reader in readers] for _ in range(TRIALS)]
        print_row(
            name, *(f"{statistics.median(each):.1f} µs" for each in zip(*trials, strict=True))
        )


if __name__ == "__main__":
    main()
