"""One line in, one reading out."""

import math

import pytest

from tpudeck_agent.steps import Reading, StepReader, check_pattern

ABSL = "I0105 10:00:00.123456 1401 metric_logger.py:214] "
LOGGABLE = "2026-01-05T10:00:00 - 0 - tqdm_loggable.tqdm_logging - tqdm_logging.py:145 - INFO :: "
TITAN = "[titan] 2026-01-05 10:00:00,123 - root - INFO - "
PACE = "steps/s"

STEPS = {
    "step 120 | loss 3.2100 | dt 0.500s": Reading(120, None, 3.21, 2, PACE),
    "finished step 200 | digest 00ff": Reading(200, 200),
    "completed step: 120, seconds: 0.500, TFLOP/s: 150.200, loss: 3.210": Reading(
        120, None, 3.21, 2, PACE
    ),
    f"{ABSL}completed step: 7, seconds: 0.5, TFLOP/s/device: 150.2, Tokens/s/device: 9100.500, "
    "total_weights: 65536, mtp_loss: 9.0, loss: 3.210, lm_loss: 3.1, perplexity: 24.779": Reading(
        7, None, 3.21, 9100.5, "tokens/s/device"
    ),
    "train:   2%|▏   | 120/5000 [01:06<44:44,  1.82it/s, loss=3.21]": Reading(
        120, 5000, 3.21, 1.82, PACE
    ),
    "train:   2%|▏   | 120/5000 [01:06<44:44,  4.00s/it, loss=3.21]": Reading(
        120, 5000, 3.21, 0.25, PACE
    ),
    f"{LOGGABLE}Progress on:train 6.04kit/12.6kit rate:1.8it/s remaining:1:00:44 elapsed:55:55 "
    "postfix:loss=3.21": Reading(6040, 12600, 3.21, 1.8, PACE, rounded=True),
    f"{TITAN}\x1b[31mstep: 120  \x1b[32mloss:  3.21000  \x1b[38;2;180;60;0mgrad_norm:  0.8100  "
    "\x1b[34mtps: 12,345  \x1b[36mtflops: 210.50  \x1b[35mmfu: N/A\x1b[39m": Reading(
        120, None, 3.21, 12345, "tokens/s/device"
    ),
    "\x1b[1m120/500\x1b[0m \x1b[32m━━━━\x1b[0m\x1b[37m━━━━━━━━━━━━━━━━\x1b[0m \x1b[1m20s\x1b[0m "
    "50ms/step - loss: 3.2100\x08\x08\x08\r": Reading(120, None, 3.21, 20, PACE, per_epoch=True),
    "120/500 [======>.......] - ETA: 20s - loss: 3.21": Reading(120, None, 3.21, per_epoch=True),
    "500/500 - 20s - 50ms/step - loss: 3.21 - val_loss: 4.0": Reading(
        500, None, 3.21, 20, PACE, per_epoch=True
    ),
    "iter 120: loss 3.2100, time 500.00ms, mfu 22.90%": Reading(120, None, 3.21, 2, PACE),
    "step=12 loss=3.2e-02 val_loss=9": Reading(12, None, 0.032),
    "[test-slice-0] Step 1,200/5,000, train_loss: -inf": Reading(1200, 5000, -math.inf),
    "INFO:tensorflow:loss = 2.5, step = 100 (1.2 sec)": Reading(100, None, 2.5),
    "step 5 loss 2.5 | 900 tok/s": Reading(5, None, 2.5, 900, "tokens/s"),
    "step 5 lr 3e-4": Reading(5),
    " iteration   10/  1000 | lm loss: 3.2E+00 | loss scale: 1.0": Reading(10, 1000, 3.2),
    "I0105 10:00:00.1 14 logging_writer.py:48] [300] loss=1.5": Reading(300, None, 1.5),
    "| Training Device=xla:0/0 Epoch=1 Step=20 Loss=6.9": Reading(20, None, 6.9, per_epoch=True),
    "Epoch [1/9], Step [100/600], Loss: 0.3": Reading(100, None, 0.3, per_epoch=True),
    "epoch 2 step 3 global_step 603 loss 0.3": Reading(603, None, 0.3),
    "Epoch 3:  10%|█  | 5/50 [00:01<00:09,  5.00it/s, v_num=0]": Reading(
        5, None, None, 5, PACE, per_epoch=True
    ),
    "step 1 loss 5.0\rstep 2 loss 4.0": Reading(2, None, 4),
    'EV {"e": "step", "step": 4, "loss": 5.5, "dt": 0.25}': Reading(4, None, 5.5, 4, PACE),
    '{"global_step": 9, "train/loss": 2, "eval/loss": 7, "max_steps": 90}': Reading(9, 90, 2),
    '{"iter":9,"eval":{"loss":7},"train":{"loss":2,"tokens_per_sec":8}}': Reading(
        9, None, 2, 8, "tokens/s"
    ),
    '{"severity": "INFO", "message": "step 3 | loss 1.5"}': Reading(3, None, 1.5),
    "{'step': 3, 'loss': inf, 'note': None, 'ok': True}": Reading(3, None, math.inf),
    f"[host 3] {ABSL}[10] loss=1.5": Reading(10, None, 1.5),
    "INFO:absl:[10] loss=.5": Reading(10, None, 0.5),
    "run=eval_sweep step10 loss=2": Reading(10, None, 2),
    "step: 10, loss: Array(2.5, dtype=float32)": Reading(10, None, 2.5),
    "step 5 | val loss 3 | train loss 2 | 0.5 s/step": Reading(5, None, 2, 2, PACE),
    '{"step": 5, "prompt": "step 9 loss 7", "loss": 2}': Reading(5, None, 2),
    "step 5 samples: 400 best_loss: 1 loss: 3": Reading(5, None, 3),
    "step 3 {'loss': 1.5}": Reading(3, None, 1.5),
}

CHECKPOINTS = {
    "saved step 120": Reading(saved=120),
    "resumed from step 100": Reading(resumed=100),
    f"{ABSL}[process=0] Finished saving checkpoint (finalized tmp dir) to `/c/14`.": Reading(
        saved=14
    ),
    f"{ABSL}[async] Finished save (blocking + background) in 0.54 seconds @ gs://b/c/0": Reading(
        saved=0
    ),
    f"{ABSL}restoring from this run's directory step 9": Reading(resumed=9),
    "Saved checkpoint to gs://b/no-decay/step-40 for step 40": Reading(saved=40),
    "Resuming training from step 41": Reading(resumed=41),
    f"{TITAN}Loading the checkpoint from ./outputs/checkpoint/step-500.": Reading(resumed=500),
    "Model weights saved in out/checkpoint-500/model.safetensors": Reading(saved=500),
    "  Continuing training from global step 500": Reading(resumed=500),
    "Checkpoint saved at step 70 (loss 2.5)": Reading(saved=70),
    "step 70 | loss 2.5 | saved checkpoint": Reading(70, None, 2.5, saved=70),
}

NOT_STEPS = [
    f"{ABSL}Completed eval step 3, loss: 3.3",
    f"{ABSL}eval metrics after step: 9, loss=3.3",
    f"{TITAN}validate step: 120  loss:  3.3  tps: 12,345",
    "step 120: train loss 3.2100, val loss 3.3000",
    "step 120 val_loss 3.3",
    "eval:  20%|██  | 2/10 [00:01<00:04,  2.00it/s, loss=3.3]",
    "Validation DataLoader 0:  20%|██  | 2/10 [00:01<00:04,  2.00it/s]",
    "train:   0%|    | 0/5000 [00:00<?, ?it/s]",
    f"{LOGGABLE}Progress on:train -/5000 rate:- remaining:? elapsed:00:00 postfix:-",
    f"{LOGGABLE}Progress on:eval 5it/10it rate:1.8it/s remaining:00:04 postfix:loss=3",
    "Loading checkpoint shards:  50%|█████     | 1/2 [00:03<00:03,  3.10s/it]",
    "Generating train split:  10%|█  | 100/1000 [00:01<00:09, 99.00 examples/s]",
    "Tokenizing train:  10%|█  | 100/1000 [00:01<00:09, 99.00it/s]",
    "train-00000.parquet:  10%|█  | 10.0M/100M [00:01<00:09, 9.90MB/s]",
    " 10%|█  | 100/1000 [00:01<00:09, 99.00it/s]",
    "10/10 ━━━━━━━━━━━━━━━━━━━━ 1s 50ms/step",
    f"{ABSL}Config param steps: 10",
    f"{ABSL}Config param eval_start_step: 0",
    "Namespace(step=0, lr=0.1, z_loss=0.001)",
    '{"config": {"step": 0, "lr": 0.1}}',
    '{"step": 9, "eval/loss": 7, "lr": 0.1}',
    '{"step": 9, "loss": 7, "split": "validation"}',
    "{'eval_loss': 3.3, 'epoch': 0.5}",
    "{'train_runtime': 9.0, 'train_loss': 3.3, 'epoch': 1.0}",
    "Step 3/10 : RUN pip install jax",
    "Step 2: install the packages",
    f"{ABSL}{{'step': 0, 'event_type': 'save', 'directory': '/c', 'synchronous': False}}",
    f"{ABSL}[process=0] Saving checkpoint at step 0",
    f"{ABSL}Started an asynchronous checkpoint save for step 5",
    f"{ABSL}Finished blocking save in 0.24 seconds. Continuing save @ /c/0.",
    "No existing checkpoints found, not restoring checkpoint.",
    "Could not resume: failed restoring step 40",
    "Prompt: step 5 loss 2",
    "In step 1 the loss 2 was felt by the town",
    "python train.py --step 100 --lr 0.1 --z_loss 0.1",
    "steps=100 lr=0.1 z_loss=0.01",
    "Starting from step 0, lr=0.1",
    "[eval] step 5 loss 3",
    "[0] world_size=8",
    "ValueError: step 5 loss nan",
]


@pytest.mark.parametrize(("line", "expected"), [*STEPS.items(), *CHECKPOINTS.items()])
def test_a_line_is_read(line, expected):
    assert StepReader().feed(line) == expected


@pytest.mark.parametrize("line", NOT_STEPS)
def test_other_work_is_not_training(line):
    assert StepReader().feed(line) is None


@pytest.mark.parametrize(
    "line",
    [
        "step 3 | loss nan | dt 0.1s",
        "step 3 loss: nan lr: 0.1",
        '{"step": 3, "loss": NaN}',
        '{"step":3,"loss":"nan"}',
    ],
)
def test_a_loss_may_be_nan(line):
    assert math.isnan(StepReader().feed(line).loss)


def test_a_users_pattern_comes_first_and_the_formats_still_work():
    reader = StepReader(r"T(?P<step>[\d,]+) cost (?P<loss>\S+)(?: at (?P<throughput>\S+))?")
    assert reader.feed("\x1b[1mT1,200\x1b[0m cost 0.5 at 7") == Reading(1200, None, 0.5, 7)
    assert reader.feed("step 1 loss 9 T4 cost ?") == Reading(4)
    assert reader.feed("saved step 4") == Reading(saved=4)


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        ("(?P<step>", "not a regular expression"),
        (r"step (\d+)", "no group named step"),
        (r"(?P<step>\d+) (?P<los>\S+)", "group named los"),
        (r"(?P<step>\d+)+x", "repeats a repeat"),
    ],
)
def test_a_bad_pattern_is_explained(pattern, complaint):
    with pytest.raises(ValueError, match=complaint):
        check_pattern(pattern)
