"""A contrastive loss, with accumulation. The engine sees that it compares examples, and shows it the whole batch.

python examples/contrastive.py [DEVICES]
"""

import sys

import keras
import numpy as np
import tensorflow as tf

from tapewright import engine


class InfoNCE(engine.Objective):
    """Each example's first view must pick its second from among those of the batch."""

    def prepare(self, batch: tf.Tensor, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, None]:
        rows, width = batch.shape
        return batch[:, None] + 0.1 * engine.normal_by_example(seed, [rows, 2, width]), None

    def score(self, outputs: tf.Tensor, targets: None) -> engine.Terms:
        first, second = tf.unstack(tf.math.l2_normalize(outputs, -1), axis=1)
        logits, own = first @ tf.transpose(second) / 0.1, tf.range(tf.shape(first)[0])
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(own, logits)
        return engine.Terms(loss, metrics={"found": tf.argmax(logits, 1, tf.int32) == own})


points = np.random.default_rng(0).normal(size=(1024, 8)).astype("float32")
data = tf.data.Dataset.from_tensor_slices(points).batch(128, drop_remainder=True)

keras.utils.set_random_seed(0)
encoder = keras.Sequential([keras.Input([2, 8]), keras.layers.Dense(32, "relu"), keras.layers.Dense(4)])
trainer = engine.Trainer(encoder, InfoNCE(), accum_steps=2, devices=(*sys.argv, "auto")[1], learning_rate=0.01)
before = trainer.evaluate(data)["found"]
after = trainer.train(data, steps=100, val=data).val["found"]
print(f"Views that find their partner among 128: {before:.2f} before, {after:.2f} after")
