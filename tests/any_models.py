"""Models with several inputs or outputs, or losses of their own, and a task for them."""

import keras
import tensorflow as tf
from keras import layers, ops

from tapewright.engine import Terms
from tapewright.tasks import Task


def with_heads(input_shape, num_outputs):
    """The keys are out of order, as Keras would sort them."""
    images = keras.Input(input_shape)
    hidden = layers.Dense(4, "sigmoid", activity_regularizer=keras.regularizers.L2(0.1))(layers.Flatten()(images))
    return keras.Model(
        images,
        {"logits": layers.Dense(num_outputs)(hidden), "aux": layers.Dense(num_outputs)(hidden), "hidden": hidden},
    )


def with_inputs(input_shape, num_outputs):
    images, means = keras.Input(input_shape, name="images"), keras.Input(input_shape[2:], name="means")
    joined = layers.Concatenate()([layers.Flatten()(images), means])
    return keras.Model({"means": means, "images": images}, [layers.Dense(1)(joined), layers.Dense(num_outputs)(joined)])


class Subclassed(keras.Model):
    def __init__(self, input_shape, num_outputs):
        super().__init__()
        self.first, self.second = layers.Dense(num_outputs), layers.Dense(num_outputs)

    def call(self, images):
        means = ops.mean(images, (1, 2))
        self.add_loss(ops.mean(ops.square(self.first(means))))
        return self.first(means), self.second(means)


class Both(Task):
    def prepare(self, batch, seed, training):
        images, targets = super().prepare(batch, seed, training)
        return {"images": images, "means": ops.mean(images, (1, 2))}, targets

    def score(self, outputs, targets):
        size, logits = outputs
        return Terms(tf.nn.sparse_softmax_cross_entropy_with_logits(targets["label"], logits) + size[:, 0] ** 2)
