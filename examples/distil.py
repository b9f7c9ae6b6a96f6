"""Distillation: a small model learns a larger one's outputs, from inputs without labels.

python examples/distil.py [DEVICES]
"""

import sys

import keras
import numpy as np
import tensorflow as tf

from tapewright import engine

keras.utils.set_random_seed(0)
teacher = keras.Sequential([keras.Input([8]), keras.layers.Dense(256, "tanh"), keras.layers.Dense(5)])
student = keras.Sequential([keras.Input([8]), keras.layers.Dense(16, "tanh"), keras.layers.Dense(5)])


class Distil(engine.Objective):
    """The teacher is copied to each device. It does not learn, and is in no checkpoint."""

    def prepare(self, batch: tf.Tensor, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        return batch, tf.nn.softmax(teacher(batch, training=False))

    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> engine.Terms:
        agrees = tf.argmax(outputs, 1) == tf.argmax(targets, 1)
        return engine.Terms(tf.nn.softmax_cross_entropy_with_logits(targets, outputs), metrics={"agreement": agrees})


inputs = np.random.default_rng(0).normal(size=(1200, 8)).astype("float32")
train, val = (tf.data.Dataset.from_tensor_slices(part).batch(64) for part in (inputs[:1000], inputs[1000:]))
trainer = engine.Trainer(student, Distil(), devices=(*sys.argv, "auto")[1], learning_rate=0.01)
print(f"The student agrees with the teacher on {trainer.train(train, steps=200, val=val).val['agreement']:.2f}")
