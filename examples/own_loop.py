"""A training loop of your own around the engine's step. Stop it and run it again, and it continues.

python examples/own_loop.py CHECKPOINT_FOLDER [DEVICES]
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import tapewright

x = np.random.default_rng(0).normal(size=(1000, 2))
y = x[:, 0] * x[:, 1] > 0
train = tf.data.Dataset.from_tensor_slices((x[:900], y[:900])).shuffle(900, seed=0).batch(64)
val = tf.data.Dataset.from_tensor_slices((x[900:], y[900:])).batch(64)

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input([2]), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])
trainer = tapewright.engine.Trainer(
    model,
    keras.losses.BinaryCrossentropy(from_logits=True),
    keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.03, 200)),
    metrics=["accuracy"],
    accum_steps=2,
    devices=sys.argv[2] if sys.argv[2:] else "auto",
    model_dir=sys.argv[1],
)
print(f"Training on {trainer.hardware.describe()}, from step {trainer.step}")

for step, metrics in trainer.steps(train, steps=200):
    if step % 50 == 0:  # Only now is the device waited for.
        print(f"step {step}: loss {metrics['loss']:.3f}, validation accuracy {trainer.evaluate(val)['accuracy']:.2f}")
        trainer.save()

best = trainer.write_to_model(best=True)
print("Accuracy of the best weights:", np.mean((best(x[900:])[:, 0] > 0) == y[900:]))
