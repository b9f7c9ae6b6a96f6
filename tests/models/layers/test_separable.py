"""The CPU forms of the layers of MobileNetV3 and EfficientNet, against the stock layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tapewright.models.layers import fast, separable

BFLOAT16 = pytest.param("mixed_bfloat16", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(fast, "FEWEST_VALUES", 1)


def traced(model, images, taped=True):
    """Returns the outputs, then any gradients; and the kinds of the ops that lead to them."""
    rng = np.random.default_rng(0)
    weights = [tf.constant(rng.normal(size=weight.shape), tf.float32) for weight in model.weights]

    @tf.function(autograph=False)
    def run(images, weights):
        with tf.GradientTape() as tape:
            tape.watch([images, weights] if taped else [])
            outputs = tf.cast(model.stateless_call(weights, [], images)[0], tf.float32)
            loss = tf.reduce_sum(outputs * rng.normal(size=outputs.shape).astype("float32"))
        return [outputs, *(tape.gradient(loss, [images, *weights]) if taped else ())]

    return run(images, weights), [op.type for op in run.get_concrete_function(images, weights).graph.get_operations()]


def assert_same_as_stock(make_layers, shape, precision="float32", is_faster=True):
    stock, quick = (keras.Sequential([keras.Input(shape[1:]), *make_layers(one)]) for one in ("float32", precision))
    fast.speed_up(quick)
    # bfloat16 holds these exactly, so both sides lie on the same side of each kink.
    images = tf.cast(tf.cast(np.random.default_rng(1).normal(0, 3, shape), tf.bfloat16), tf.float32)
    (expected, stock_ops), (found, ops) = traced(stock, images), traced(quick, images)
    assert (ops.count("IdentityN") > 0 and ops != stock_ops) == is_faster
    for wanted, got in zip(expected, found, strict=True):
        # TensorFlow sums a bias's gradient in bfloat16 itself, for stock layers too.
        tolerance = 1e-5 if precision == "float32" else 0.1 if wanted.ndim == 1 else 0.02
        np.testing.assert_allclose(got, wanted, atol=tolerance * np.abs(wanted).max())
    if precision == "float32":
        assert traced(quick, images, taped=False)[1] == traced(stock, images, taped=False)[1]


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize("shape", [(3, 1, 1, 16), (6, 9, 7, 4), (6, 9, 7, 24)])
def test_a_pointwise_convolution(shape, precision):
    assert_same_as_stock(lambda dtype: [layers.Conv2D(8, 1, dtype=dtype)], shape, precision)


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize("sides", [(1, 1), (4, 3), (7, 9), (6, 8)])
def test_a_5x5_depthwise_convolution(sides, precision):
    assert_same_as_stock(lambda dtype: [layers.DepthwiseConv2D(5, 1, "same", dtype=dtype)], (3, *sides, 24), precision)


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize(("size", "sides"), [(3, (8, 7)), (5, (9, 12)), (5, (2, 1))])
def test_a_padded_depthwise_convolution_at_stride_2(size, sides, precision):
    def make(dtype):
        return [layers.ZeroPadding2D(size // 2, dtype=dtype), layers.DepthwiseConv2D(size, 2, dtype=dtype)]

    assert_same_as_stock(make, (3, *sides, 24), precision)


class Excited(layers.Layer):
    def __init__(self, gates_first, **options):
        super().__init__(**options)
        self.order, self.pool = -1 if gates_first else 1, layers.GlobalAveragePooling2D(keepdims=True, **options)

    def call(self, images):
        return tf.multiply(*[images, tf.sigmoid(self.pool(images))][:: self.order])


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize("gates_first", [False, True])
def test_a_pointwise_convolution_after_squeeze_and_excitation(gates_first, precision, monkeypatch):
    monkeypatch.delattr(separable, "pointwise")

    def make(dtype):
        return [Excited(gates_first, dtype=dtype), layers.Conv2D(8, 1, dtype=dtype)]

    assert_same_as_stock(make, (3, 5, 4, 24), precision)


def test_global_average_pooling():
    assert_same_as_stock(lambda dtype: [layers.GlobalAveragePooling2D()], (3, 5, 4, 24))


def test_other_padding_stays_as_it_is():
    def make(dtype):
        return [layers.ZeroPadding2D(((0, 1), (0, 1))), layers.DepthwiseConv2D(3, 2)]

    assert_same_as_stock(make, (2, 8, 8, 8), is_faster=False)


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize("name", ["silu", "hard_silu"])
def test_an_activation(name, precision):
    assert_same_as_stock(lambda dtype: [layers.Activation(name, dtype=dtype)], (4, 9, 9, 8), precision)
