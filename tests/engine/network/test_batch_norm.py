"""Batch norm by groups, against NumPy."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.eager import context
from toy import slow

from tapewright.engine.network import cpu_batch_norm
from tapewright.engine.network.batch_norm import Groups, OneGroupAPart
from tapewright.engine.network.network import Network

MOMENTUM, EPSILON = 0.3, 1e-3


class OwnNorm(layers.BatchNormalization):
    def call(self, inputs, training=None, mask=None):
        return super().call(inputs, training=training, mask=mask)


def by_numpy(x, upstream, gamma, beta, count, axis, real):
    """The real rows' outputs, the gradients of x, gamma and beta, and the new moving mean and variance."""
    x, upstream = (np.moveaxis(array.astype(np.float64), axis, -1) for array in (x, upstream))
    outputs, d_x, d_gamma, d_beta, mean, variance = np.zeros_like(x), np.zeros_like(x), 0, 0, 0, 0
    for rows in filter(len, (rows[rows < real] for rows in np.split(np.arange(len(x)), count))):
        values, slopes = (array[rows].reshape(-1, x.shape[-1]) for array in (x, upstream))
        deviation = np.sqrt(values.var(0) + EPSILON)
        standard = (values - values.mean(0)) / deviation
        outputs[rows] = (gamma * standard + beta).reshape(x[rows].shape)
        centred = slopes - slopes.mean(0) - standard * (slopes * standard).mean(0)
        d_x[rows] = (gamma / deviation * centred).reshape(x[rows].shape)
        d_gamma, d_beta = d_gamma + (slopes * standard).sum(0), d_beta + slopes.sum(0)
        mean, variance = mean + values.mean(0) * len(rows) / real, variance + values.var(0) * len(rows) / real
    moving = [(1 - MOMENTUM) * mean, MOMENTUM + (1 - MOMENTUM) * variance]
    return [np.moveaxis(outputs, -1, axis)[:real], np.moveaxis(d_x, -1, axis), d_gamma, d_beta, *moving]


def check(
    shape, count, xla, kind=layers.BatchNormalization, real=None, tolerance=2e-5, centre=1, open_sides=False, **options
):
    rng, layer = np.random.default_rng(0), kind(momentum=MOMENTUM, epsilon=EPSILON, **options)
    network = Network(keras.Sequential([keras.Input(shape[1:]), keras.Sequential([layer])]))
    x, upstream = rng.normal(centre, 2, shape).astype("f"), rng.normal(size=shape).astype("f")
    gamma, beta = rng.uniform(0.5, 1.5, (2, shape[layer.axis])).astype("f")
    upstream[real or len(x) :] = 0
    is_real = None if real is None else tf.range(len(x)) < real
    spec = tf.TensorSpec([len(x), None, None, shape[-1]] if open_sides else shape)

    @tf.function(jit_compile=xla, autograph=False, input_signature=[spec])
    def run(x):
        weights, state = [tf.constant(gamma), tf.constant(beta)], [tf.zeros_like(beta), tf.ones_like(beta)]
        groups = Groups(shape[0], count, is_real)
        with network.using(weights, state, tf.zeros([2], tf.int64), groups) as scope, tf.GradientTape() as tape:
            tape.watch([x, weights])
            outputs = network.call(x, True).outputs
        return outputs[:real], tape.gradient(outputs, [x, weights], tf.constant(upstream)), scope.rewritten()

    expected = by_numpy(x, upstream, gamma, beta, count, layer.axis, real or len(x))
    for ours, theirs in zip(tf.nest.flatten(run(x)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(1, np.abs(theirs).max()))
    assert "call" not in vars(layer) and not layer.moving_mean.numpy().any()


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        {"shape": (6, 3, 2, 5), "count": 3},  # Twelve values a channel: a variance divided by n − 1 would be 9% off.
        slow({"shape": (2, 3, 2, 5), "count": 1}),
        {"shape": (6, 3, 2, 5), "count": 2, "dtype": "mixed_float16", "tolerance": 3e-3},
        slow({"shape": (6, 3, 2, 5), "count": 2, "dtype": "mixed_bfloat16", "tolerance": 2e-2}),
        {"shape": (6, 3, 2, 5), "count": 3, "axis": 1},
        slow({"shape": (12, 5), "count": 3}),
        {"shape": (12, 2, 2, 5), "count": 3, "real": 7},
        slow({"shape": (12, 5), "count": 3, "kind": OwnNorm}),
        {"shape": (12, 2, 5), "count": 3, "kind": OwnNorm, "real": 7},
    ],
    ids=str,
)
def test_outputs_gradients_and_moving_statistics_equal_numpys(case, xla):
    check(xla=xla, **case)


def test_sides_may_be_open():
    check((4, 3, 2, 5), 2, xla=False, open_sides=True)


def test_a_channel_far_from_zero_keeps_its_variance_under_xla():
    check((4, 3, 2, 5), 2, xla=True, centre=10_000, tolerance=2e-3)


@pytest.mark.parametrize(
    "case",
    [
        {"shape": (8, 32, 32, 64), "count": 1},
        {"shape": (6, 37, 41, 120), "count": 2},  # An odd number of rows.
        {"shape": (8, 32, 32, 64), "count": 1, "centre": 10_000, "tolerance": 2e-3},
    ],
    ids=str,
)
def test_a_large_group_on_a_cpu_equals_numpys(case, monkeypatch):
    monkeypatch.delattr(tf.raw_ops, "FusedBatchNormV3")
    check(xla=False, **case)


def test_one_huge_pixel_leaves_a_large_groups_variance_right():
    x = np.random.default_rng(0).normal(size=(32, 64, 64, 4)).astype("f")
    x[0, 0, 0] = [1e2, 1e4, 1e6, 1e8]
    variance = tf.function(cpu_batch_norm.normalise)(x, tf.ones([4]), tf.zeros([4]), EPSILON)[2]
    np.testing.assert_allclose(variance, x.astype("d").var((0, 1, 2)), rtol=1e-3)


def test_grappler_still_optimises_a_large_group_before_a_residual_sum():
    x, ones = tf.random.normal((8, 32, 32, 64)), tf.ones([64])
    context.enable_run_metadata()
    try:
        tf.function(lambda x, gamma: x + cpu_batch_norm.normalise(x, gamma, gamma, EPSILON)[0])(x, ones)
        graphs = [graphs.post_optimization_graph for graphs in context.export_run_metadata().function_graphs]
    finally:
        context.disable_run_metadata()
    kinds = {node.op for graph in graphs for node in graph.node}
    assert "BiasAddGrad" in kinds and "StopGradient" not in kinds


@pytest.mark.parametrize(("xla", "fewest"), [(False, math.inf), (True, math.inf), (False, 1)])
def test_the_gradient_of_its_gradient_is_that_of_the_stock_layer_on_each_group(xla, fewest, monkeypatch):
    monkeypatch.setattr(cpu_batch_norm, "FEWEST_VALUES", fewest)
    model = keras.Sequential([keras.Input((3, 2, 4)), layers.BatchNormalization(), layers.Activation("tanh")])
    network, x = Network(model), tf.constant(np.random.default_rng(0).normal(size=(4, 3, 2, 4)), tf.float32)

    def second_gradient(call):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                total = tf.reduce_sum(call(x) * x[::-1])
            penalty = tf.reduce_sum(inner.gradient(total, x) ** 2)
        return outer.gradient(penalty, x)

    values = network.separate(model.get_weights())

    def grouped():
        with network.using(*values, tf.zeros([2], tf.int64), Groups(4, 2)):
            return second_gradient(lambda x: network.call(x, True).outputs)

    ours = tf.function(grouped, jit_compile=xla, autograph=False)()
    theirs = second_gradient(lambda x: tf.concat([model(half, training=True) for half in tf.split(x, 2)], 0))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_mask_hides_its_positions_within_each_group():
    model = keras.Sequential([layers.Embedding(5, 3, mask_zero=True), layers.BatchNormalization(momentum=0)])
    tokens = tf.constant([[1, 2, 0], [3, 0, 0], [4, 4, 1], [2, 0, 0]])
    theirs = np.concatenate([model(half, training=True) for half in tf.split(tokens, 2)])
    network = Network(model)
    with network.using(*network.separate(model.get_weights()), tf.zeros([2], tf.int64), Groups(4, 2)):
        np.testing.assert_allclose(network.call(tokens, True).outputs, theirs, atol=1e-4)


def test_views_that_are_joined_end_to_end_need_a_part_for_each_group():
    joined = layers.Lambda(lambda x: tf.concat([x, -x], 0))
    network = Network(keras.Sequential([keras.Input([3]), joined, layers.BatchNormalization()]))
    values = network.separate(network.model.get_weights())
    with pytest.raises(OneGroupAPart), network.using(*values, tf.zeros([2], tf.int64), Groups(4, 2)):
        network.call(tf.ones([4, 3]), True)
