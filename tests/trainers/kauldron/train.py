"""Kauldron's Trainer on a linear model. It logs through CLU, and resumes by itself."""

import sys
import time

import flax.linen as nn
import numpy as np
import optax
from absl import app
from kauldron import kd


class Model(nn.Module):
    x: kd.kontext.Key = "batch.x"

    @nn.compact
    def __call__(self, x):
        return {"y": nn.Dense(1)(x)}


class Slowly(kd.data.InMemoryPipeline):
    def iter(self):
        for batch in super().iter():
            time.sleep(0.03)
            yield batch


def examples(shift):
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
    return lambda: {"x": x, "y": x.sum(axis=1, keepdims=True) + shift}


def main(_):
    held_out = kd.data.InMemoryPipeline(loader=examples(3), batch_size=8, num_epochs=1)
    kd.train.Trainer(
        workdir=sys.argv[1],
        train_ds=Slowly(loader=examples(0), batch_size=8),
        model=Model(),
        train_losses={"l2": kd.losses.L2(preds="preds.y", targets="batch.y")},
        optimizer=optax.sgd(0.001),
        num_train_steps=300,
        log_metrics_every=10,
        checkpointer=kd.ckpts.Checkpointer(save_interval_steps=50),
        evals={"eval": kd.evals.Evaluator(run=kd.evals.EveryNSteps(100), ds=held_out)},
    ).train()


app.run(main)
