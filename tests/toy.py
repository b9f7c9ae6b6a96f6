"""A tiny classification problem for the engine's tests, with its gradient in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tapewright.engine import (
    Objective,
    Replicas,
    Schedule,
    Split,
    Terms,
    TrainStep,
    from_batches,
    open_hardware,
)

BATCH, FEATURES, CLASSES = 32, 6, 3


class CrossEntropy(Objective):
    def score(self, outputs, targets):
        correct = tf.argmax(outputs, -1, tf.int32) == targets
        return Terms(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, outputs), metrics={"accuracy": correct})

    def records(self, outputs, targets):
        return {"logits": outputs}


def slow(*case):
    """A further case of a behaviour that another case covers."""
    return pytest.param(*case, marks=pytest.mark.slow)


def batches(steps, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(steps, BATCH, FEATURES)).astype("float32")
    return x, x[..., :CLASSES].argmax(-1).astype("int32")


def feed_of(x, y):
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can hold up the deletion of an iterator for a minute.
    endless = tf.data.Dataset.from_tensor_slices((x, y)).repeat().with_options(options)
    return from_batches(endless.skip)


def network(noisy=False, policy="float32"):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    noise = [layers.BatchNormalization(dtype=policy), layers.Dropout(0.3, dtype=policy)] if noisy else []
    hidden = layers.Dense(8, activation="tanh", dtype=policy)
    return keras.Sequential([keras.Input((FEATURES,)), hidden, *noise, layers.Dense(CLASSES, dtype=policy)])


def make_replicas(model=None, devices=1, rule=None, flat=None):
    return Replicas(model or network(), open_hardware(f"cpu:{devices}"), rule or "momentum", flat=flat)


def make_step(replicas, data, accum=1, xla=False, schedule=None, objective=None):
    split, schedule = Split(BATCH, replicas.hardware.replicas, accum), schedule or Schedule(learning_rate=0.1)
    step = TrainStep(replicas, objective or CrossEntropy(), feed_of(*data), split, schedule, xla=xla, norm_size=4)
    assert step.split == split  # There are groups enough for every device and part.
    return step


def values(variables):
    return [variable.numpy() for variable in variables]


def distance(left, right):
    return max(float(np.abs(a - b).max()) for a, b in zip(left, right, strict=True))


def forward(weights, x):
    hidden = np.tanh(x @ weights[0] + weights[1])
    return hidden, hidden @ weights[2] + weights[3]


def gradients(weights, x, y):
    hidden, logits = forward(weights, x)
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    d_logits = (probabilities - np.eye(CLASSES)[y]) / len(x)
    d_hidden = d_logits @ weights[2].T * (1 - hidden**2)
    return [x.T @ d_hidden, d_hidden.sum(0), hidden.T @ d_logits, d_logits.sum(0)]


def start_weights():
    return [weight.astype("float64") for weight in network().get_weights()]


class Adds(keras.layers.Layer):
    """Passes its input on, and adds `term(input)` to the loss."""

    def __init__(self, term):
        super().__init__()
        self.term = term

    def call(self, x):
        self.add_loss(self.term(x))
        return x


def network_with_added_losses():
    """A mean, a sum, an activity regularizer and a weight's regularizer."""
    keras.utils.set_random_seed(0)
    l2 = keras.regularizers.L2
    return keras.Sequential([
        keras.Input((FEATURES,)),
        keras.layers.Dense(8, "tanh", activity_regularizer=l2(0.05), kernel_regularizer=l2(0.01), name="body"),
        Adds(lambda x: 0.3 * tf.reduce_mean(tf.abs(x))),
        keras.layers.Dense(CLASSES, name="head"),
        Adds(lambda x: 0.002 * tf.reduce_sum(x**2)),
    ])  # fmt: skip
