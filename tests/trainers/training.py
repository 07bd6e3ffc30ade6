"""Public trainers under the agent, through a kill. Only `make trainers` collects this.

Each folder has a few lines of our own that hand a tiny model to one library's training loop.
What tpudeck read is compared with the record that the library keeps for itself.
"""

import csv
import json
import subprocess

import psutil
import pytest

from tests.support.waiting import eventually
from tests.trainers.download import HERE, PYTHON

PATIENCE = 900
READ_EVENTS = """
import glob, json, sys
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
print(json.dumps({
    event.step: [*value.tensor.float_val, *memoryview(value.tensor.tensor_content).cast("f")][0]
    for file in sorted(glob.glob(sys.argv[1] + "/events*"))
    for event in EventFileLoader(file).Load()
    for value in event.summary.value if value.tag == "losses/total"
}))
"""


async def train(lab, fleet, name, checkpoint):
    """Run it, kill it once it has saved and gone on, and return the run, its points and folder."""
    folder = lab.bucket / name
    folder.mkdir()
    lab.up("box", "v4-8")
    command = f'HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 "{PYTHON}" train.py "{folder}"'
    lab("run", "box", command, "--sync", str(HERE / name))

    async def has_saved():
        run = (await fleet.status("box", prices=False)).run
        assert not run.ended, "\n".join(line["text"] for line in lab.logs()[-40:])
        return any(folder.glob(checkpoint))

    await eventually(has_saved, "a checkpoint", PATIENCE)
    for process in psutil.process_iter(["cmdline"]):
        if process.info["cmdline"] == [str(PYTHON), "train.py", str(folder)]:
            process.kill()
    lab("wait", "box", timeout=PATIENCE)
    run, points = (await fleet.status("box", prices=False)).run, lab.json("metrics", "box")
    print(f"\n{name}: {run.state} in attempt {run.attempt},", end=" ")
    print(f"at step {run.step} of {run.total_steps} with loss {run.loss}")
    for attempt in (1, 2):
        steps = [point["step"] for point in points if point["attempt"] == attempt]
        print(f"  attempt {attempt}: {len(steps)} points, from step {steps[0]} to {steps[-1]}")
    assert (run.state, run.attempt) == ("succeeded", 2)
    return run, points, folder


def by_step(points, name):
    found = {p["step"]: p["loss"] if name == "loss" else p["values"].get(name) for p in points}
    return {step: value for step, value in found.items() if value is not None}


def column(file, name):
    with file.open() as rows:
        return [float(row[name]) for row in csv.DictReader(rows) if row[name]]


async def test_hugging_faces_trainer(lab, fleet):
    run, points, folder = await train(
        lab, fleet, "transformers", "checkpoint-70/trainer_state.json"
    )
    logged = json.loads((folder / "checkpoint-280/trainer_state.json").read_text())["log_history"]
    for name in ("loss", "grad_norm", "eval_loss"):
        expected = {entry["step"]: entry[name] for entry in logged if name in entry}
        assert by_step([p for p in points if p["values"]], name) == pytest.approx(expected, 1e-3)
    assert (run.step, run.total_steps) == (280, 280)
    assert run.loss == by_step(points, "loss")[280]


async def test_kauldron_which_logs_through_clu(lab, fleet):
    run, points, folder = await train(lab, fleet, "kauldron", "checkpoints/ckpt_[12]?0")

    def read(events):
        command = [PYTHON, "-c", READ_EVENTS, events]
        return subprocess.run(command, capture_output=True, check=True).stdout

    trained, evaluated = (
        {int(step): loss for step, loss in json.loads(read(at)).items()}
        for at in (folder / "train", folder / "eval")
    )
    assert by_step([p for p in points if p["values"]], "loss") == pytest.approx(trained, 1e-4)
    assert by_step(points, "eval_losses/total") == pytest.approx(evaluated, 1e-4)
    assert (run.step, run.total_steps) == (301, 301)  # it also runs step 0
    assert run.loss == pytest.approx(trained[300], 1e-4)


async def test_lightning(lab, fleet):
    run, points, folder = await train(lab, fleet, "lightning", "epoch=[1-4]-*.ckpt")
    record = folder / "lightning_logs/version_1/metrics.csv"
    assert (run.step, run.total_steps) == (50, None)  # its bar counts one epoch
    assert run.loss == pytest.approx(column(record, "train_loss")[-1], 1e-2)
    assert points[-1]["values"]["val_loss"] == pytest.approx(column(record, "val_loss")[-1], 1e-2)


async def test_keras(lab, fleet):
    run, points, folder = await train(lab, fleet, "keras", "backup/training_metadata.json")
    record = folder / "metrics.csv"
    assert (run.step, run.total_steps) == (50, None)  # its bar counts one epoch
    assert run.loss == pytest.approx(column(record, "loss")[-1], 1e-3)
    assert points[-1]["values"]["val_loss"] == pytest.approx(column(record, "val_loss")[-1], 1e-3)
