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


def excited(dtype="float32", gates_first=False):
    """Returns the input, the gated images and the output of squeeze-and-excitation before a pointwise convolution."""
    images = keras.Input((5, 4, 24))
    gates = keras.ops.sigmoid(layers.GlobalAveragePooling2D(keepdims=True, dtype=dtype)(images))
    gated = layers.Multiply(dtype=dtype)([gates, images] if gates_first else [images, gates])
    return images, gated, layers.Conv2D(8, 1, dtype=dtype)(gated)


@pytest.mark.parametrize("precision", ["float32", BFLOAT16])
@pytest.mark.parametrize("gates_first", [False, True])
def test_a_pointwise_convolution_after_squeeze_and_excitation(gates_first, precision, monkeypatch):
    monkeypatch.delattr(separable, "pointwise")
    assert_same_as_stock(lambda dtype: [keras.Model(*excited(dtype, gates_first)[::2])], (3, 5, 4, 24), precision)


class Saliency(layers.Layer):
    """Gives the gradient of a convolution by its gated input, which its own code makes or a model hands out."""

    def __init__(self, by_model):
        super().__init__()
        images, *outputs = excited()
        self.inner = keras.Model(images, outputs) if by_model else layers.Conv2D(8, 1)

    def call(self, images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            if isinstance(self.inner, keras.Model):
                gated, outputs = self.inner(images)
            else:
                outputs = self.inner(gated := images * tf.sigmoid(images[:, :1, :1]))
            score = tf.reduce_sum(outputs**2) + tf.reduce_sum(gated)
        return tape.gradient(score, gated)


@pytest.mark.parametrize("by_model", [False, True])
def test_gated_images_keep_their_gradient_where_a_user_can_ask_for_it(by_model):
    stock, quick = (keras.Sequential([keras.Input((5, 4, 24)), Saliency(by_model)]) for _ in range(2))
    fast.speed_up(quick)
    images = tf.random.normal((3, 5, 4, 24), seed=0)
    for wanted, got in zip(traced(stock, images)[0], traced(quick, images)[0], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())


class OnAGrid(layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.grid = inner, tf.random.stateless_normal((2, 5, 5, 8), [0, 0])

    def call(self, images):
        return images * tf.reduce_mean(self.inner(self.grid))


def test_a_convolution_may_take_a_constant():
    def make(dtype):
        return [OnAGrid(layers.Conv2D(8, 1)), OnAGrid(layers.DepthwiseConv2D(3, 2))]

    assert_same_as_stock(make, (3, 5, 4, 8))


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
