"""Short logs in the styles of public trainers, with invented numbers, and what each has reached."""

from typing import NamedTuple

UP = "\x1b[A"
RICH = "━━━━━━━━╸━━━━━━━━━━━"


class Log(NamedTuple):
    lines: list[str]
    step: int | None
    total: int | None
    loss: float | None
    values: dict[int, dict[str, float]] | None = None  # some of those at some steps


def absl(text, file="train.py"):
    return f"I0203 11:22:33.445566 1399 {file}:71] {text}"


def clu(step, text):
    return absl(f"[{step}] {text}", "logging_writer.py")


def bar(n, total, label="", postfix="", unit="it"):
    head = f"{label}: " if label else ""
    times = f"00:21<01:02,  3.50{unit}/s" if n else f"00:00<?, ?{unit}/s"
    tail = f", {postfix}" if postfix else ""
    return f"{head}{100 * n // total:3d}%|██▍       | {n}/{total} [{times}{tail}]"


def loggable(counter, rate="2.0it/s"):
    return (
        f"11:22:33.445 [I] Progress on: {counter} rate:{rate} remaining:1:02:03 elapsed:04:05"
        " postfix:- (77:tqdm_logging.py:145)"
    )


def keras(n, total, text):
    return (
        f"\x1b[1m{n}/{total}\x1b[0m \x1b[32m{'━' * 20}\x1b[0m \x1b[1m3s\x1b[0m 40ms/step - {text}"
    )


def report(step, total, shares="90.0% train_step"):
    note = f"4.0 steps/s, {100 * step / total:.1f}% ({step}/{total}), ETA: 1h2m (7m : {shares})"
    return absl(f"Setting work unit notes: {note}", "local.py")


def trainer_log(loss, epoch):
    return f"{{'loss': {loss}, 'grad_norm': 0.75, 'learning_rate': 2e-05, 'epoch': {epoch}}}"


LOGS = {
    "clu": Log(
        [
            absl("config=Settings(batch=8, num_train_steps=6000, learning_rate=0.01, z_loss=0.1)"),
            absl("Finished training step 3. Batch size: 64, Loss: 8.5, LR: 0.001"),
            absl("Created artifact [10] Profile of type URL and value None.", "local.py"),
            report(90, 6000),
            clu(90, "uptime=33.5"),
            clu(200, "train_accuracy=0.25, train_loss=5.5"),
            clu(200, "Got texts: {'samples': ['In step 7 the loss 3 was felt .']}."),
            report(201, 6000),
            clu(200, "eval_accuracy=0.2, eval_loss=5.75"),
            report(340, 6000, "20.0% eval, 70.0% train_step"),
        ],
        *(340, 6000, 5.5),
        {90: {"uptime": 33.5}, 200: {"train_accuracy": 0.25, "eval_loss": 5.75}},
    ),
    "big_vision": Log(
        [
            "total_steps: 700",
            absl("\x1b[35m[50]\x1b[0m l2_grads = 2.5"),
            absl("\x1b[35m[50]\x1b[0m training_loss = 6.25"),
            absl("\x1b[33mNOTE\x1b[0m: Steps:50/700 [7.1%]"),
            "Walltime:1m3s (0s eval)",
            absl("\x1b[35m[100]\x1b[0m l2_grads = 1.5"),
            absl("\x1b[35m[100]\x1b[0m training_loss = 5.25"),
            absl("\x1b[33mNOTE\x1b[0m: val evaluation..."),
            "Steps:100/700 [14.3%]",
            absl("\x1b[35m[100]\x1b[0m train/loss = 5.0"),
            absl("\x1b[35m[100]\x1b[0m val/loss = 5.5"),
            absl("\x1b[35m[100]\x1b[0m val/prec@1 = 0.125"),
            absl("\x1b[35m[100]\x1b[0m v2/loss = 6.5"),
        ],
        *(100, 700, 5.25),
        {50: {"l2_grads": 2.5}, 100: {"val/loss": 5.5, "val/prec@1": 0.125, "v2/loss": 6.5}},
    ),
    "t5x": Log(
        [
            absl("Epoch 0 of 20"),
            absl("Training for 500 steps."),
            absl("Training: step 480", "trainer.py"),
            absl("Training: step 510", "trainer.py"),
            clu(500, "collection=train accuracy=0.5, cross_ent_loss=2.0, loss=2.25, z_loss=0.25"),
            absl("Evaluating: step 3", "trainer.py"),
            clu(500, "collection=training_eval/squad accuracy=0.25, loss=2.75"),
        ],
        *(510, None, 2.25),
        {500: {"z_loss": 0.25, "eval_loss": 2.75}},
    ),
    "scenic": Log(
        [
            clu(1, "num_trainable_params=1200"),
            clu(101, "train_accuracy=0.5, train_loss=1.5"),
            report(150, 900),
            clu(101, "valid_accuracy=0.4, valid_loss=1.75"),
        ],
        *(150, 900, 1.5),
        {101: {"valid_loss": 1.75}},
    ),
    "kauldron": Log(
        [
            bar(0, 800, "train"),
            clu(0, "Hyperparameters: {'seed': 1, 'loss': 3, 'step': 7}"),
            bar(99, 800, "train")
            + clu(
                100,
                "collection=train losses/xent=1.0, losses/total=1.25, perf_stats/steps_per_sec=9",
            ),
            bar(5, 10, "test") + UP,
            clu(100, "collection=test losses/total=1.5"),
            bar(130, 800, "train"),
        ],
        *(130, 800, 1.25),
        {100: {"losses/xent": 1.0, "eval_losses/total": 1.5}},
    ),
    "paxml": Log(
        [
            absl("[PAX STATUS]: Beginning step `0`."),
            absl("[PAX STATUS] step_i: 200, training loss: 4.5", "summary_utils.py"),
            absl("steps/sec: 1.500000", "programs.py"),
            absl("Metrics values at step 200:"),
            absl("  loss=4.500000"),
            absl("  log_pplx=4.25"),
            absl("[PAX STATUS] step_i: 200, eval_test_c4 loss: 4.75"),
            absl("Metrics values at step 200:"),
            absl("  loss=4.750000"),
            absl("Wrote summary entry at step `200` (loss=`4.750000`)."),
        ],
        *(200, None, 4.5),
        {200: {"steps/sec": 1.5, "log_pplx": 4.25}},
    ),
    "axlearn": Log(
        [
            absl("gpt_trainer process   0 step       -1] Total number of model params: 1,200"),
            absl("gpt_trainer process   0 step      300] loss=3.5 aux={'bits': 1.25, 'loss': 3.5}"),
            absl("gpt_trainer process   0 step      300] Average step time: 0.25 seconds"),
            absl("gpt_trainer.evaler_train: Process   0 step      300 batch       20 done"),
            absl("gpt_trainer.evaler_train: Process   0 step      300: metrics={'loss': 3.75}"),
        ],
        *(300, None, 3.5),
        {300: {"bits": 1.25, "eval_loss": 3.75}},
    ),
    "easylm": Log(
        [
            "  0% 0/4000 [00:00<?, ?it/s]",
            "  1% 49/4000 [00:49<1:05:51,  1.00it/s]",
            "",
            "{'accuracy': array(0.25, dtype=float32),",
            " 'eval_loss': array(6.5, dtype=float32),",
            " 'loss': array(6.25, dtype=float32),",
            " 'step': 50}",
            "",
            "  1% 58/4000 [00:58<1:05:42,  1.00it/s]",
            "  2% 70/4000 [01:10<1:05:30,  1.00it/s]",
        ],
        *(70, 4000, 6.25),
        {50: {"accuracy": 0.25, "eval_loss": 6.5}},
    ),
    "easydel": Log(
        [
            bar(9, 9, "Converting Model"),
            "max_training_steps: 300",
            bar(0, 300, "training process", "epoch=0, loss=3.5, train_step=5, z_loss=0"),
            bar(5, 300, "training process", "epoch=0, loss=3.25, train_step=10, z_loss=0"),
            bar(4, 8, "evaluation process", "eval_step=4, loss=3.75") + UP,
            bar(8, 8, "evaluation process", "eval_step=8, loss=3.75"),
        ],
        *(10, 300, 3.25),
        {10: {"z_loss": 0, "eval_loss": 3.75}},
    ),
    "tunix": Log(
        [
            bar(0, 100, "Training", unit="step"),
            bar(20, 100, "Training", "_train_loss=1.5, _train_perplexity=4.5", "step"),
            absl("Train step 20 training loss: 1.500000  - training perplexity: 4.5"),
            absl("Train step 20 eval loss: 1.750000 - eval perplexity: 5.75"),
            bar(21, 100, "Training", "_eval_loss=1.75, _train_loss=1.25", "step"),
        ],
        *(21, 100, 1.25),
        {20: {"eval_loss": 1.75}},
    ),
    "openpi": Log(
        [
            loggable("1.50GiB/6.00GiB", "90,000,000.0iB/s"),
            bar(40, 40, "Resolving data files"),
            loggable("-/20000", "-"),
            "Step 0: grad_norm=2.5000, loss=0.2500",
            loggable("88.0it/20.0kit"),
            "Step 100: grad_norm=1.5000, loss=0.1250",
            loggable("135it/20.0kit"),
        ],
        *(135, 20000, 0.125),
        {100: {"grad_norm": 1.5}},
    ),
    "octo": Log(
        ["num_steps: 5000", bar(0, 5000), bar(70, 5000), bar(8, 16) + UP, bar(16, 16)],
        *(70, 5000, None),
    ),
    "mesh-transformer-jax": Log(
        [
            bar(30, 900, "Training progress"),
            bar(40, 900, "Training progress"),
            bar(2, 4, "validation for step 40, set pile"),
            "validation loss for step 40, set pile: 2.5",
        ],
        *(40, 900, None),
    ),
    "seqax": Log(
        ["[2026-02-03 11:22:33.445566] Step 60: {'.loss': 4.25, '.learning_rate': 0.003}"],
        *(60, None, 4.25),
        {60: {"learning_rate": 0.003}},
    ),
    "maxtext": Log(
        [
            absl("Config param steps: 50"),
            absl("completed step: 9, seconds: 0.5, TFLOP/s/device: 99.5, loss: 7.5, lm_loss: 7.25"),
            absl("Completed eval step 30, loss: 7.0"),
            absl("eval metrics after step: 9, loss=7.75, total_weights=512.0"),
        ],
        *(9, 49, 7.5),
        {9: {"TFLOP/s/device": 99.5, "lm_loss": 7.25, "eval_loss": 7.75}},
    ),
    "trainer": Log(
        [
            bar(50, 50, "Map", unit=" examples"),
            *(bar(0, 200), bar(17, 200), trainer_log(2.5, 0.2), bar(20, 200), bar(33, 200)),
            *(trainer_log("'2.25'", "'0.4'"), bar(40, 200), bar(3, 6) + UP),
            "{'eval_loss': 2.75, 'eval_runtime': 1.5, 'epoch': 0.4}",
            *(bar(40, 200), bar(6, 6) + UP, bar(47, 200)),
        ],
        *(47, 200, 2.25),
        {20: {"grad_norm": 0.75, "epoch": 0.2}, 40: {"eval_loss": 2.75}},
    ),
    "trl": Log(
        [
            *(bar(0, 30), bar(1, 30)),
            "{'loss': 0.0, 'rewards/format/mean': 0.5, 'completions/mean_length': 99.0,"
            " 'epoch': 0.03}",
            "│ Step 2: add 5 to the loss 20 │",
            "Step 3: x = 12",
            bar(1, 30),
        ],
        *(1, 30, 0.0),
        {1: {"rewards/format/mean": 0.5, "completions/mean_length": 99}},
    ),
    "flax examples of transformers": Log(
        [
            "INFO:__main__:  Total optimization steps = 800",
            *(bar(0, 2, "Epoch ... "), bar(200, 400, "Training...") + UP),
            f"{UP}Step... (200 | Loss: 5.5, Learning Rate: 0.003)",
            *(bar(400, 400, "Training...") + UP, bar(1, 2, "Epoch ... ")),
            bar(200, 400, "Training...") + UP,
            f"{UP}Step... (600 | Loss: 4.5, Learning Rate: 0.002)",
            bar(7, 7, "Evaluating...") + UP + UP,
            f"{UP}Step... (600 | Eval Loss: 4.75 | Eval Perplexity: 115.5)",
            *(bar(1, 2, "Epoch ... "), bar(230, 400, "Training...") + UP),
        ],
        *(600, None, 4.5),
        {600: {"Learning_Rate": 0.002, "Eval_Loss": 4.75}},
    ),
    "their masked language models": Log(
        [
            *(bar(0, 3, "Epoch ... (1/3)"), bar(100, 400, "Training...") + UP),
            "Step... (100 | Loss: 5.5, Learning Rate: 0.003)",
            "Step... (100 | Loss: 5.75, Acc: 0.125)",
            bar(200, 400, "Training...") + UP,
            "Step... (200 | Loss: 4.5, Learning Rate: 0.002)",
            "Step... (200 | Loss: 4.75, Acc: 0.25)",
            bar(0, 3, "Step... (100 | Loss: 5.75, Acc: 0.125)"),
        ],
        *(200, None, 4.5),
        {200: {"Loss": 4.75, "Acc": 0.25}},
    ),
    "diffusers": Log(
        [
            bar(3, 7, "Loading pipeline components..."),
            bar(12, 500, "Steps", "lr=0.0001, step_loss=0.125"),
            bar(25, 50) + UP,
            bar(50, 50),
        ],
        *(12, 500, 0.125),
        {12: {"lr": 0.0001}},
    ),
    "accelerate": Log(
        [
            "02/03/2026 11:22:33 - INFO - __main__ -   Total optimization steps = 600",
            *(bar(0, 600), bar(200, 600)),
            "02/03/2026 11:22:33 - INFO - __main__ - epoch 0: perplexity: 20.5 eval_loss: 3.0",
            bar(230, 600),
        ],
        *(230, 600, None),
        {200: {"eval_loss": 3.0}},
    ),
    "lightning": Log(
        [
            "  | Name | Type | Params",
            bar(1, 2, "Sanity Checking DataLoader 0"),
            bar(90, 90, "Epoch 0", "v_num=1, train_loss_step=2.5"),
            bar(9, 9, "Validation DataLoader 0") + UP,
            bar(30, 90, "Epoch 1", "train_loss_epoch=2.75, train_loss_step=2.0, val_loss=2.25"),
        ],
        *(30, None, 2.0),
        {30: {"val_loss": 2.25}},
    ),
    "lightning with rich": Log(
        [
            f"Epoch 1/4 {RICH} 30/90 0:00:07 • 0:00:14 4.25it/s v_num: 1.000 train_loss: 2.125",
            f"Validation {RICH} 3/9 0:00:01 • 0:00:02 3.00it/s",
        ],
        *(30, None, 2.125),
    ),
    "rich": Log(
        [
            f"Downloading {RICH} 5/9 0:00:01",
            f"Training {RICH}  10% 50/500 0:00:12 0:01:48 loss=1.75",
            f"Training {RICH}  12% 60/500 0:00:14 0:01:46 loss=1.5",
        ],
        *(60, 500, 1.5),
    ),
    "keras": Log(
        [
            "Epoch 1/2",
            keras(80, 80, "accuracy: 0.5000 - loss: 1.5000 - val_loss: 1.7500"),
            "Epoch 2/2",
            keras(40, 80, "accuracy: 0.7500 - loss: 1.2500"),
            keras(80, 80, "accuracy: 0.7500 - loss: 1.1250"),
            keras(9, 9, "accuracy: 0.6250 - loss: 1.3750"),
        ],
        *(80, None, 1.125),
        {40: {"accuracy": 0.75}, 80: {"val_loss": 1.75, "eval_loss": 1.375}},
    ),
    "keras 2": Log(
        ["Epoch 1/2", "80/80 - 3s - loss: 1.5000 - val_loss: 1.7500 - 3s/epoch - 40ms/step"],
        *(80, None, 1.5),
    ),
    "nanogpt": Log(
        [
            "step 0: train loss 4.2500, val loss 4.5000",
            "iter 0: loss 4.1250, time 900.00ms, mfu -100.00%",
            "iter 240: loss 2.1250, time 50.00ms, mfu 9.50%",
            "step 250: train loss 1.7500, val loss 2.2500",
        ],
        *(240, None, 2.125),
        {240: {"mfu": 9.5}, 250: {"val_loss": 2.25}},
    ),
    "nothing but estimates": Log(
        ["step 0: train loss 4.25, val loss 4.5", "step 250: train loss 1.75, val loss 2.25"],
        *(250, None, 1.75),
    ),
    "mingpt": Log(
        [bar(11, 90, "epoch 1 iter 10: train loss 2.50000. lr 6.000000e-04")], *(11, None, 2.5)
    ),
    "torchtitan": Log(
        [
            "[rank0]:[titan] 2026-02-03 11:22:33,445 - root - INFO - step: 40  loss:  6.5000"
            "  memory: 20.50GiB(64.00%)  tps: 9,500  mfu: 31.25%",
            "[titan] 2026-02-03 11:22:34,445 - root - INFO - validate step: 40  loss:  6.75",
        ],
        *(40, None, 6.5),
        {40: {"memory": 20.5, "tps": 9500, "mfu": 31.25, "eval_loss": 6.75}},
    ),
    "torchprime": Log(
        ["[2026-02-03 11:22:33,445][base][INFO] - Epoch: 0, step: 30, loss: 9.5000, lr: 1.00e-05"],
        *(30, None, 9.5),
    ),
    "pytorch/xla": Log(
        [
            "Epoch 1 train begin 11:22:33",
            "| Training Device=xla:0/0 Epoch=1 Step=40 Loss=5.50000 Rate=900.50 Time=11:22:43",
            "| Test Device=xla:0/0 Step=60 Epoch=1 Time=11:22:53",
            "Epoch 1 test end 11:22:59, Accuracy=12.50",
        ],
        *(40, None, 5.5),
        {40: {"Rate": 900.5, "eval_Accuracy": 12.5}},
    ),
    "fairseq": Log(
        [
            "2026-02-03 11:22:33 | INFO | train_inner | epoch 002:     50 / 150 loss=7.5,"
            " nll_loss=7.0, wps=9000.5, ups=2.5, num_updates=200, lr=0.0005, loss_scale=8",
            "2026-02-03 11:22:39 | INFO | valid | epoch 002 | valid on 'valid' subset | loss 7.75"
            " | num_updates 200 | best_loss 7.75",
        ],
        *(200, None, 7.5),
        {200: {"nll_loss": 7.0, "loss_scale": 8, "eval_loss": 7.75}},
    ),
    "timm": Log(
        [
            "Train: 2 [  50/400 ( 12%)]  Loss: 5.50 (5.75)  Time: 0.250s,  512.00/s  LR: 1.000e-03",
            "Train: 2 [ 100/400 ( 25%)]  Loss: 5.25 (5.50)  Time: 0.250s,  512.00/s  LR: 1.000e-03",
            "Test: [  20/20]  Time: 0.100 (0.125)  Loss:   4.500 ( 4.750)  Acc@1:  9.500 (  9.250)",
        ],
        *(100, None, 5.25),
        {100: {"LR": 0.001, "eval_Loss": 4.5}},
    ),
    "torchvision": Log(
        ["Epoch: [3]  [ 200/500]  eta: 0:01:02  lr: 0.1  img/s: 800.5  loss: 3.2500 (3.5000)"],
        *(200, None, 3.25),
    ),
    "pytorch's mnist": Log(
        [
            "Train Epoch: 1 [1280/60000 (2%)]\tLoss: 1.250000",
            "Test set: Average loss: 0.2500, Accuracy: 9000/10000 (90%)",
        ],
        *(1280, None, 1.25),
    ),
    "megatron": Log(
        [
            " [2026-02-03 11:22:33] iteration       70/    9000 | consumed samples:   4480 |"
            " elapsed time per iteration (ms): 500.0 | learning rate: 1.5E-05 |"
            " lm loss: 8.25E+00 |"
            " loss scale: 1.0 | number of nan iterations:   0 |",
            " validation loss at iteration 70 | lm loss value: 8.5E+00 | lm loss PPL: 4.9E+03 |",
        ],
        *(70, 9000, 8.25),
        {70: {"consumed_samples": 4480, "eval_lm_loss_value": 8.5}},
    ),
    "composer": Log(
        [
            "[batch=10/300]:",
            "\t Train time/epoch: 0",
            "\t Train time/batch: 9",
            "\t Train loss/train/total: 9.5000",
            "[batch=20/300]:",
            "\t Train time/batch: 19",
            "\t Train lr-AdamW/group0: 0.0005",
            "\t Train loss/train/total: 8.5000",
            "\t Train throughput/tokens_per_sec: 900.0000",
            "[Eval batch=4/4] Eval on eval data:",
            "\t Eval metrics/eval/LanguageCrossEntropy: 8.7500",
        ],
        *(20, 300, 8.5),
        {20: {"Train_lr-AdamW/group0": 0.0005, "Train_throughput/tokens_per_sec": 900}},
    ),
    "flax's mnist": Log(
        [
            absl("epoch:  1, train_loss: 0.2500, train_accuracy: 92.50, test_loss: 0.1250"),
            absl("epoch:  2, train_loss: 0.0625, train_accuracy: 98.00, test_loss: 0.0750"),
        ],
        *(2, None, 0.0625),
        {2: {"test_loss": 0.075}},
    ),
    "a loop with a summary for each epoch": Log(
        ["epoch 1 step 90 loss 2.5", "epoch 1 loss 2.75", "eval epoch: 1, loss: 3.0"],
        *(90, None, 2.5),
        {90: {"loss": 2.75, "eval_loss": 3.0}},
    ),
    "a counter that goes on through epochs": Log(
        ["epoch 1 | step 90/300 | loss 2.5", "epoch 2 | step 110/300 | loss 2.25"],
        *(110, 300, 2.25),
    ),
    "a loss at a step": Log(
        ["Training loss at step 100: 0.75", "Validation loss at step 100: 0.875"],
        *(100, None, 0.75),
        {100: {"Validation_loss": 0.875}},
    ),
    "brax": Log(["0: reward=1.500", "204800: reward=9.250"], *(204800, None, None)),
    "an evaluated policy": Log(
        ["step=4096 eval/episode_reward=12.5 training/sps=800.0"], *(4096, None, None)
    ),
    "cleanrl": Log(
        ["global_step=512, episodic_return=[21.5]", "SPS: 700"],
        *(512, None, None),
        {512: {"episodic_return": 21.5, "SPS": 700}},
    ),
    "stable-baselines3": Log(
        [
            "-" * 32,
            "| rollout/            |        |",
            "|    ep_rew_mean      | 22.5   |",
            "| time/               |        |",
            "|    iterations       | 2      |",
            "|    total_timesteps  | 4096   |",
            "| train/              |        |",
            "|    entropy_loss     | -0.625 |",
            "|    loss             | 6.5    |",
            "|    n_updates        | 10     |",
            "-" * 32,
        ],
        *(4096, None, 6.5),
        {4096: {"rollout/ep_rew_mean": 22.5}},
    ),
    "indented json": Log(
        ["{", '  "train": {', '    "loss": 1.5', "  },", '  "step": 12', "}"], *(12, None, 1.5)
    ),
    "nanochat": Log(
        [
            "Step 00250 | Validation bpb: 1.250000",
            "step 00250/02000 (12.50%) | loss: 3.750000 | lrm: 1.00 | dt: 400.00ms |"
            " tok/sec: 1,250,000 | epoch: 1 | total time: 1.50m | eta: 11.5m",
            "step 00251/02000 (12.55%) | loss: 3.500000 | lrm: 1.00 | dt: 400.00ms |"
            " tok/sec: 1,250,000 | epoch: 1 | total time: 1.51m | eta: 11.5m",
            "Step 00252 | CORE metric: 0.1250",
        ],
        *(251, 2000, 3.5),
    ),
    "torchtune": Log(
        [bar(50, 50, "1|50|Loss: 1.5"), bar(0, 50), bar(4, 50, "2|54|Loss: 1.25")],
        *(4, None, 1.25),
    ),
    "litgpt": Log(
        [
            "Epoch 1 | iter 40 step 10 | loss train: 6.500, val: n/a | iter time: 90.50 ms (step)",
            "iter 40: val loss 6.7500, val time: 800.00 ms",
            "Epoch 1 | iter 44 step 11 | loss train: 6.250, val: 6.750 | iter time: 90.50 ms",
        ],
        *(11, None, 6.25),
    ),
    "open_clip": Log(
        [
            "2026-02-03,11:22:33 | INFO | Train Epoch: 0 [  6400/900000 (1%)] Data (t): 0.125"
            " Batch (t): 0.500, 128.000/s, 16.0000/s/gpu LR: 0.000010 Logit Scale: 14.250"
            " Contrastive_loss: 4.2500 (4.5000) Loss: 4.2500 (4.5000)",
            "2026-02-03,11:22:43 | INFO | Eval Epoch: 1 [64 / 5000]\tClip Loss: 3.500000\t",
        ],
        *(6400, None, 4.25),
    ),
    "mmengine": Log(
        [
            "02/03 11:22:33 - mmengine - INFO - Iter(train) [  150/40000]  lr: 9.9e-03"
            "  eta: 2:03:04  time: 0.1875  memory: 5000  loss: 1.5000  decode.loss_ce: 1.1250",
            "02/03 11:22:43 - mmengine - INFO - Iter(train) [  200/40000]  lr: 9.9e-03"
            "  eta: 2:03:04  time: 0.1875  memory: 5000  loss: 1.2500  decode.loss_ce: 1.0000",
            "02/03 11:22:53 - mmengine - INFO - Iter(val) [ 50/500]    eta: 0:00:20  time: 0.0500",
        ],
        *(200, 40000, 1.25),
    ),
    "detectron2": Log(
        [
            "\x1b[32m[02/03 11:22:33 d2.utils.events]: \x1b[0m eta: 1:02:03  iter: 39"
            "  total_loss: 1.75  loss_cls: 0.5  time: 0.4500  lr: 0.0008  max_mem: 2500M"
        ],
        *(39, None, 1.75),
    ),
    "dit": Log(
        [
            "[\x1b[34m2026-02-03 11:22:33\x1b[0m] Beginning epoch 0...",
            "[\x1b[34m2026-02-03 11:22:43\x1b[0m] (step=0000200) Train Loss: 0.3750,"
            " Train Steps/Sec: 2.50",
        ],
        *(200, None, 0.375),
    ),
    "llm.c": Log(
        [
            "step   20/900 | loss 7.500000 (+nanz)| norm 1.2500 (-0.50z)| lr 2.00e-05 |"
            " 300.00 ms | 55.5% bf16 MFU | 170000 tok/s",
            "val loss 7.750000",
        ],
        *(20, 900, 7.5),
    ),
    "multinerf": Log(
        [
            "    100/25000: loss=0.12500, psnr=16.500, lr=3.00e-04 | data=0.11000, 90000 r/s",
            "    200/25000: loss=0.06250, psnr=18.500, lr=6.00e-04 | data=0.05000, 90000 r/s",
            "Eval 200: 9.500s., 100000 rays/sec",
            "psnr = 17.2500",
        ],
        *(200, 25000, 0.0625),
    ),
    "mae": Log(
        [
            "[11:22:33.445566] Epoch: [4]  [311/312]  eta: 0:00:00  lr: 0.000300"
            "  loss: 0.7500 (0.8750)  time: 0.5000  data: 0.0001  max mem: 9000",
            "[11:22:33.545566] Epoch: [4] Total time: 0:02:36 (0.5000 s / it)",
            "[11:22:33.645566] Averaged stats: lr: 0.000300  loss: 0.7500 (0.8750)",
        ],
        *(311, None, 0.75),
    ),
    "vision_transformer": Log(
        [
            clu(100, "img_sec_core_train=90.5, train_loss=0.625"),
            absl("Step: 100/1000 10.0%, img/sec/core: 90.5, ETA: 0.25h"),
            absl("Step: 100 Learning rate: 0.0060000, Test accuracy: 0.87500, img/sec/core: 300.0"),
            clu(100, "accuracy_test=0.875, img_sec_core_test=300, lr=0.006"),
        ],
        *(100, 1000, 0.625),
    ),
    "olmo": Log(
        [
            "2026-02-03 11:22:33.445\tnode:0\tolmo.train:900\tINFO\t[step=30/5000,epoch=0]",
            "    optim/total_grad_norm=1.500",
            "    train/CrossEntropyLoss=8.250",
            "    train/Perplexity=3,827",
            "    train/ZLoss=0.0125",
            "2026-02-03 11:22:43.445\tnode:0\tolmo.train:900\tINFO\tc4-validation",
            "    eval/c4-validation/CrossEntropyLoss=8.500",
        ],
        *(30, 5000, 8.25),
    ),
    "orbit": Log(
        [
            "train | step:      0 | training until step 500...",
            "train | step:    100 | steps/sec:    9.5 | output: ",
            "    {'accuracy': 0.25,",
            "     'learning_rate': 0.1,",
            "     'training_loss': 3.25}",
            " eval | step:    100 | running 20 steps of evaluation...",
            " eval | step:    100 | eval time:    2.5 sec | output: {'validation_loss': 3.5}",
        ],
        *(100, None, 3.25),
    ),
    "score_sde": Log(
        [absl("step: 100, training_loss: 7.50000e-01"), absl("step: 100, eval_loss: 8.00000e-01")],
        *(100, None, 0.75),
    ),
    "jaxline": Log(
        [absl("global_step: 60, {'loss': 2.5, 'steps_per_sec': 1.5, 'top_1_acc': 0.25}")],
        *(60, None, 2.5),
    ),
    "rsl_rl": Log(
        [
            "#" * 40,
            "\x1b[1m       Learning iteration 12/300       \x1b[0m ",
            "",
            "          Total steps: 98304 ",
            "     Steps per second: 9000 ",
            "      Collection time: 0.750s ",
            "      Mean value loss: 0.1250",
            "  Mean surrogate loss: -0.0050",
            "          Mean reward: 3.50",
        ],
        *(12, 300, 0.125),
    ),
    "swin": Log(
        [
            "[2026-02-03 11:22:33 swin](main.py 222): INFO Train: [3/300][40/1250]\teta 0:09:08"
            " lr 0.000100\t wd 0.0500\ttime 0.4500 (0.5000)\tloss 6.2500 (6.5000)\tmem 9000MB",
            "[2026-02-03 11:22:43 swin](main.py 266): INFO Test: [0/49]\tLoss 5.5000 (5.5000)",
        ],
        *(40, None, 6.25),
    ),
    "nanotron": Log(
        [
            "02/03 11:22:33 [INFO|DP=0|PP=0|TP=0]: iteration: 15 / 900 | consumed_tokens: 61.4K"
            " | tokens_per_sec: 9.5K | global_batch_size: 16 | lm_loss: 8.25 | lr: 0.0003"
        ],
        *(15, 900, 8.25),
    ),
    "picotron": Log(
        ["[rank 0] Step: 25    | Loss: 7.1250 | Tokens/s:  12.50K | Tokens:   1.50M/9.00M"],
        *(25, None, 7.125),
    ),
    "lingua": Log(
        [
            "0: INFO    26-02-03 11:22:33.445566 - 0:01:02 - step: 70  acc: 0  loss:   5.125"
            "  grad: 1.50e+00  wps: 9.00e+03  iter:  0.4375  data: 0.0005  lr: 3.00e-04  mem: 55%"
        ],
        *(70, None, 5.125),
    ),
    "dinov2": Log(
        [
            f"I20260203 11:22:33 77 dinov2 helpers.py:102] Training  [ {n}/125000]  eta: 9:08:07"
            f"  lr: 0.0001 (0.0001)  total_loss: {loss} (14.5000)  dino_local_crops_loss: 9.5000"
            for n, loss in ((10, 14.25), (20, 14.125))
        ],
        *(20, 125000, 14.125),
    ),
    "trax": Log(
        [
            "Step    500: Ran 499 train steps in 12.50 secs",
            "Step    500: train CrossEntropyLoss |  0.62500000",
            "Step    500: eval  CrossEntropyLoss |  0.75000000",
            "Step    500: eval          Accuracy |  0.50000000",
        ],
        *(500, None, 0.625),
    ),
    "dalle-mini": Log(
        [
            *(bar(0, 3, "Epoch ... (1/3)"), bar(80, 80, "Training...") + UP),
            "Epoch... (1/3 | Loss: 5.5, Learning Rate: 0.005)",
            bar(4, 4, "Evaluating...") + UP + UP,
            bar(1, 3, "Epoch... (1/3 | Eval Loss: 5.75)"),
            bar(20, 80, "Training...") + UP,
            bar(1, 3, "Epoch... (1/3 | Eval Loss: 5.75)"),
        ],
        *(20, None, 5.5),
    ),
    "distil-whisper": Log(
        [
            *(bar(0, 500, "Train steps ... "), bar(25, 500, "Train steps ... ")),
            "Step... (25 / 500 | Loss: 1.75, Learning Rate: 0.0001)",
            bar(31, 500, "Train steps ... "),
        ],
        *(31, 500, 1.75),
    ),
    "guided-diffusion": Log(
        ["-" * 20, "| loss    | 0.375 |", "| loss_q0 | 0.5   |", "| step    | 1e+03 |", "-" * 20],
        *(1000, None, 0.375),
    ),
    "mistral-finetune": Log(
        [
            "2026-02-03 11:22:33 (UTC) - 0:01:02 - train - INFO - step: 000012 - done (%): 4.0"
            " - loss: 1.125 - lr: 6.0e-05 - alloc_mem (GB): 17.5 - ETA: >2026-02-03 12:00:00"
        ],
        *(12, None, 1.125),
    ),
    "lerobot": Log(
        [
            "INFO 2026-02-03 11:22:33 ts/train.py:232 step:800 smpl:6K epch:0.25 loss:2.500",
            "INFO 2026-02-03 11:23:33 ts/train.py:232 step:1K smpl:8K epch:0.31 loss:2.250",
        ],
        *(1000, None, 2.25),
    ),
    "opennmt": Log(
        [
            "[2026-02-03 11:22:33,445 INFO] Step 50/ 9000; acc: 9.5; ppl: 900.5; xent: 6.5;"
            " lr: 0.00005; sents:    9000; bsz: 3000/3500/90; 9000/9500 tok/s;     20 sec;"
        ],
        *(50, 9000, 6.5),
    ),
    "ijepa": Log(
        [
            "INFO:root:[2,   120] loss: 0.125 masks: 90.5 35.0 [wd: 4.00e-02] [lr: 2.00e-04]",
            "INFO:root:avg. loss 0.250",
        ],
        *(120, None, 0.125),
    ),
    "minimind": Log(
        ["Epoch:[1/2](100/4400), loss: 6.5000, aux_loss: 0.0000, lr: 0.0005, epoch_time: 9.0min"],
        *(100, None, 6.5),
    ),
    "tinyllama": Log(
        ["iter 64 step 4: loss 9.5000, iter time: 500.00ms (optimizer.step) remaining time: 9.50"],
        *(4, None, 9.5),
    ),
    "clrs": Log(
        [
            absl("Algo bfs step 50 current loss 0.750000, current_train_items 1632."),
            absl("(val) algo bfs step 50: {'pi': 0.875, 'score': 0.875, 'step': 50}"),
        ],
        *(50, None, 0.75),
    ),
    "haiku's transformer": Log(
        [absl("{'step': 50.0, 'loss': 2.5, 'steps_per_sec': 9.5}")], *(50, None, 2.5)
    ),
    "haiku's imagenet": Log(
        [
            absl("[Train 100/9000] {'top_1_acc': 0.125, 'train_loss': 6.5}"),
            absl("[Train 200/9000] {'top_1_acc': 0.125, 'train_loss': 6.25}"),
            absl("[Eval 200/9000] {'loss': 6.75}"),
        ],
        *(200, 9000, 6.25),
    ),
    "acme": Log(
        [
            absl("[Learner] Critic Loss = 0.750 | Learner Steps = 400 | Learner Walltime = 9.5"),
            absl("[Evaluator] Episode Length = 200 | Episode Return = 9.5 | Evaluator Steps = 999"),
        ],
        *(400, None, 0.75),
    ),
    "nanodo": Log(
        [
            clu(0, "jit_compilation_time=9.5"),
            *(report(90, 700), clu(100, "log_perplexity=5.25, train_loss=5.5")),
            clu(100, "eval_loss=5.75"),
        ],
        *(100, 700, 5.5),
    ),
    "transformer-xl": Log(
        [
            "| epoch   1 step      200 |    200 batches | lr 0.00025 | ms/batch 90.50 | loss  6.50",
            "| Eval   1 at step      200 | time: 20.50s | valid loss  6.75",
        ],
        *(200, None, 6.5),
    ),
    "s5": Log(
        [
            *("[*] Starting Training Epoch 3...", bar(40, 90), bar(90, 90), bar(9, 9)),
            "=>> Epoch 3 Metrics ===",
            "\tTrain Loss: 0.62500 -- Val Loss: 0.75000 --Test Loss: 0.87500 -- Val Accuracy: 0.5",
        ],
        *(3, None, 0.625),
    ),
}
