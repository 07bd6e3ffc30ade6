"""From what a trainer prints to `metrics --json`."""

TRAINER = r"""
import sys

def draw(text):
    print(f"\r{text}", end="", file=sys.stderr, flush=True)

for step in range(41):
    bar = f"{step * 100 // 40}%|###| {step}/40 [00:01<00:01, 9.00it/s]"
    draw(bar)
    if step and step % 8 == 0:
        draw(" " * len(bar) + "\r")
        print({"loss": 100 - step, "grad_norm": step / 8, "epoch": step / 32}, flush=True)
        draw(bar)
print(file=sys.stderr)
"""


def test_dicts_beside_a_fast_bar_reach_metrics_at_their_steps(lab, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(TRAINER)
    lab.up("box", "v4-8")
    lab("run", "box", "python train.py 2>&1", "--sync", str(project))
    lab("wait", "box")
    points = [point for point in lab.json("metrics", "box") if point["loss"] is not None]
    assert [(point["step"], point["loss"], point["values"]) for point in points] == [
        (step, 100 - step, {"grad_norm": step / 8, "epoch": step / 32}) for step in range(8, 41, 8)
    ]
