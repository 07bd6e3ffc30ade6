"""Keras on JAX with a linear model. It keeps its own record of the losses, in CSV."""

import os
import sys
import time

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(200, 4))
y = x.sum(axis=1)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.001), "mse", metrics=["mae"])
callbacks = [
    keras.callbacks.BackupAndRestore(f"{sys.argv[1]}/backup"),
    keras.callbacks.CSVLogger(f"{sys.argv[1]}/metrics.csv", append=True),
    keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: time.sleep(0.03)),
]
model.fit(x, y, batch_size=4, epochs=6, validation_data=(x, y + 3), callbacks=callbacks)
model.evaluate(x, y + 3)
